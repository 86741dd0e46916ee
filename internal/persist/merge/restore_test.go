package merge

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// editedNode has changes of each kind in /etc and in the shared directories.
func editedNode(t *testing.T) Local {
	etc := newEtc(t, tree{"a": reg("image"), "d/gone": reg("image")}, tree{"a": reg("mine"), "own": reg("mine")})
	s := Shared{Dir: etc.Asides.Shared, Records: t.TempDir(), Asides: etc.Asides}
	boot(t, s, tree{"opt/app/dropped": reg("1"), "opt/app/z": reg("1"), "var/lib/mysql": dir, "var/lib/db/seed": reg("1"), "var/log/app.log": reg("1")})
	for _, name := range []string{"opt/app/dropped", "opt/app/z", "var/lib/mysql/rows", "var/lib/db/rows", "var/log/app.log"} {
		write(t, s.Dir+"/"+name, "mine")
	}
	next := tree{"opt/app/z": reg("2"), "var/lib/mysql": link("/srv/mysql"), "var/lib/db/seed": reg("2"), "var/log/app.log": reg("2")}
	boot(t, s, next)
	return Local{etc, s, imageOf(t, next)}
}

func snapshot(t *testing.T, l Local) tree {
	all := read(t, l.Shared.Dir)
	for name, f := range read(t, l.Etc.Dir) {
		all["etc/"+name] = f
	}
	return all
}

func wantUnchanged(t *testing.T, l Local, before tree) {
	t.Helper()
	if now := snapshot(t, l); !maps.Equal(now, before) {
		t.Errorf("the node has %v, and had %v", now, before)
	}
	if left, _ := os.ReadDir(l.Etc.Asides.Dir); len(left) > 0 {
		t.Errorf("still set aside: %v", left)
	}
}

func undo(t *testing.T, l Local, paths ...string) (displaced []string) {
	t.Helper()
	plan, err := l.PlanUndo("", paths)
	testenv.Check(t, err)
	displaced, err = plan.Apply()
	testenv.Check(t, err)
	return displaced
}

func TestRestoreNamesEachFileAndCanBeUndone(t *testing.T) {
	l := editedNode(t)
	before, held := snapshot(t, l), restore(t, l, TakeMine, "/nowhere")
	plan, err := l.PlanRestore([]string{"/"}, TakeImage)
	testenv.Check(t, err)
	_, err = plan.Apply()
	testenv.Check(t, err)
	var named []string
	for _, c := range plan.Changes {
		named = append(named, c.Path)
	}
	after := snapshot(t, l)
	for _, name := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		if after[name].Kind != 'd' && before[name] != after[name] != slices.Contains(named, "/"+name) {
			t.Errorf("%s went from %v to %v, and named are %q", name, before[name], after[name], named)
		}
	}
	if !slices.Equal(plan.LeftAlone, []string{"/var/lib/db", "/var/lib/mysql"}) || after["etc/d/gone"] != reg("image") || after["var/log/app.log"] != reg("mine") {
		t.Errorf("left alone are %q, and the node has %v", plan.LeftAlone, after)
	}
	wantAside(t, l.Etc.Asides, "restore-1", tree{"etc/a": reg("mine"), "opt/app/dropped": reg("mine"), "opt/app/z": reg("mine")})

	undo(t, l)
	wantUnchanged(t, l, before)
	wantHeld(t, restore(t, l, TakeMine, "/nowhere"), held...)
}

func TestAnApplicationsDirectoryIsReplacedWhole(t *testing.T) {
	l := editedNode(t)
	restore(t, l, TakeImage, "/var/lib/db", "/var/lib/mysql")
	if got := read(t, l.Shared.Dir); got["var/lib/db/seed"] != reg("2") || got["var/lib/db/rows"].Kind != 0 || got["var/lib/mysql"].Kind != 'l' {
		t.Errorf("the node has %v", got)
	}
	wantAside(t, l.Etc.Asides, "restore-1", tree{"var/lib/db/seed": reg("1"), "var/lib/db/rows": reg("mine"), "var/lib/mysql/rows": reg("mine")})

	write(t, l.Shared.Dir+"/var/lib/db/rows", "written since")
	if displaced := undo(t, l, "/var/lib/db"); !slices.Equal(displaced, []string{"/var/lib/db"}) || read(t, l.Shared.Dir)["var/lib/db/rows"] != reg("mine") {
		t.Errorf("the undo has displaced %q, and left %v", displaced, read(t, l.Shared.Dir))
	}
	wantAside(t, l.Etc.Asides, "restore-1", tree{"var/lib/db/seed": reg("2"), "var/lib/db/rows": reg("written since"), "var/lib/mysql/rows": reg("mine")})
}

func TestASecondUndoDoesNotCancelTheFirst(t *testing.T) {
	l := editedNode(t)
	before := snapshot(t, l)
	restore(t, l, TakeImage, "/")
	write(t, l.Etc.Dir+"/a", "later")
	undo(t, l, "/etc/a")
	undo(t, l)
	if now := snapshot(t, l); !maps.Equal(now, before) {
		t.Errorf("the node has %v", now)
	}
	wantAside(t, l.Etc.Asides, "restore-1", tree{"etc/a": reg("later")})
}

func TestRestoreIsAllOrNothing(t *testing.T) {
	l := editedNode(t)
	testenv.Check(t, setLocks(l.Shared.Dir+"/opt/app/z", unix.STATX_ATTR_IMMUTABLE))
	before := snapshot(t, l)
	apply := func() error {
		plan, err := l.PlanRestore([]string{"/"}, TakeImage)
		testenv.Check(t, err)
		_, err = plan.Apply()
		return err
	}
	if err := apply(); err == nil || !strings.Contains(err.Error(), "/opt/app/z") || !strings.Contains(err.Error(), "chattr") {
		t.Errorf("got %v", err)
	}
	testenv.Check(t, setLocks(l.Shared.Dir+"/opt/app/z", 0))
	wantUnchanged(t, l, before)

	for steps := 1; steps <= 4; steps++ {
		cutAfter(steps, func() { t.Errorf("the restore ended before step %d: %v", steps, apply()) })
		testenv.Check(t, l.Etc.Asides.Recover())
		wantUnchanged(t, l, before)
	}
	testenv.Check(t, apply())
	restored := snapshot(t, l)
	cutAfter(2, func() { undo(t, l) })
	testenv.Check(t, l.Etc.Asides.Recover())
	if now := snapshot(t, l); !maps.Equal(now, restored) {
		t.Errorf("after half an undo the node has %v", now)
	}
	undo(t, l)
	wantUnchanged(t, l, before)
}
