package persist_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/persist/shareddir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// storyPaths are few, so that the node and the images often collide. Some are each other's directories.
var storyPaths = []string{
	"/etc/a", "/etc/d", "/etc/d/a", "/etc/d/b", "/etc/os-release", "/opt/a", "/opt/d", "/opt/d/a", "/opt/d/b", "/srv/db", "/srv/db/a", "/srv/db/b",
}

// ownFile is something that the node wrote and has not deleted.
type ownFile struct {
	path, text string
	// reach is who could get at it when it was written. It is nil once an operator has restored it, or it has left its place.
	reach *reach
}

type reach struct {
	mode, owner uint32
	// dirs has the owner of each directory on the way, and what others may do there.
	dirs [][2]uint32
}

// story is a node that goes through random steps.
type story struct {
	*testing.T
	*rand.Rand
	data    persist.Dir
	roots   map[int]string
	good    []int // the one in use comes first
	booted  int
	written []*ownFile
	log     []string
}

func TestWhatTheNodeWroteIsNeverLostNorExposed(t *testing.T) {
	testenv.NeedRoot(t)
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &story{T: t, Rand: rand.New(rand.NewPCG(seed, 4)), data: persist.Dir(testenv.Memory(t)), roots: map[int]string{}, good: []int{1}}
			testenv.Check(t, etcdir.On(s.data).Start(s.newImage(), s.roots[1]+"/etc", func(string) error { return nil }))
			s.boot(1, 0)
			steps := []func(){s.edit, s.edit, s.edit, s.upgrade, s.upgrade, s.failTrial, s.rollBack, s.restore, s.undo}
			for range 40 {
				steps[s.IntN(len(steps))]()
				s.check()
			}
		})
	}
}

func (s *story) did(format string, args ...any) { s.log = append(s.log, fmt.Sprintf(format, args...)) }

func (s *story) fail(format string, args ...any) {
	s.Helper()
	s.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(s.log, "\n"))
}

func (s *story) live(name string) string {
	if subpath.Within(name, "/etc") {
		return string(s.data.Deployment(s.booted)) + name
	}
	return s.data.State(name)
}

// put replaces whatever is in the way, so it also changes types.
func (s *story) put(name, text string, mode uint32, owner int) {
	if info, err := os.Lstat(filepath.Dir(name)); err == nil && !info.IsDir() {
		testenv.Check(s, os.Remove(filepath.Dir(name)))
	}
	testenv.Check(s, os.RemoveAll(name))
	testenv.Check(s, os.MkdirAll(filepath.Dir(name), []os.FileMode{0o700, 0o755}[s.IntN(2)]))
	testenv.Check(s, os.WriteFile(name, []byte(text), 0o600))
	testenv.Check(s, os.Chown(name, owner, owner))
	testenv.Check(s, unix.Chmod(name, mode))
}

func (s *story) newImage() int {
	id := len(s.roots) + 1
	root := fmt.Sprint(s.data, "/images/", id)
	for _, top := range []string{"/etc", "/opt", "/srv"} {
		testenv.Check(s, os.MkdirAll(root+top, 0o755))
	}
	for _, name := range storyPaths {
		mode, owner := []uint32{0o600, 0o644, 0o644, 0o4755}[s.IntN(4)], s.IntN(8)/7
		mine, isFile := textAt(s.live(name))
		switch draw := s.IntN(10); {
		case draw < 4 && isFile:
			s.put(root+name, mine, mode, owner)
		case draw < 7:
			s.put(root+name, fmt.Sprint("image ", s.IntN(2)), mode, owner)
		case draw < 8:
			s.put(root+name, "", 0o600, 0)
			testenv.Check(s, os.Remove(root+name))
			testenv.Check(s, os.Symlink("/elsewhere", root+name))
		}
	}
	s.roots[id] = root
	return id
}

func textAt(name string) (string, bool) {
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	text, err := os.ReadFile(name)
	return string(text), err == nil
}

func (s *story) shared() *shareddir.Dirs {
	shared, err := shareddir.Open(s.data, deployment.Info{ID: s.booted, Defaults: 1}, s.roots[s.booted], nil)
	testenv.Check(s, err)
	return shared
}

func (s *story) boot(id, parent int) {
	s.did("boot %d", id)
	s.booted = id
	_, err := etcdir.On(s.data).Ensure(id, parent, s.roots[id]+"/etc", "")
	testenv.Check(s, err)
	_, err = etcdir.On(s.data).TakeOver(id, s.roots[id]+"/etc")
	testenv.Check(s, err)
	testenv.Check(s, etcdir.On(s.data).Booted(id))
	_, err = s.shared().Merge()
	testenv.Check(s, err)
}

func (s *story) inPlace(f *ownFile) bool {
	text, _ := textAt(s.live(f.path))
	return text == f.text
}

func (s *story) edit() {
	name := storyPaths[s.IntN(len(storyPaths))]
	s.written = slices.DeleteFunc(s.written, func(f *ownFile) bool {
		return s.inPlace(f) && (subpath.Within(f.path, name) || subpath.Within(name, f.path))
	})
	f := &ownFile{path: name, text: fmt.Sprint("edit ", len(s.log))}
	// Half of the edits keep the image's rights, as an editor does.
	if _, isFile := textAt(s.live(name)); isFile && s.IntN(2) == 0 {
		testenv.Check(s, os.WriteFile(s.live(name), []byte(f.text), 0))
	} else {
		s.put(s.live(name), f.text, []uint32{0o600, 0o644}[s.IntN(2)], 0)
	}
	if s.IntN(5) == 0 {
		s.did("delete %s", name)
		testenv.Check(s, os.Remove(s.live(name)))
		return
	}
	f.reach = s.reachOf(name)
	s.did("write %q to %s, with %o", f.text, name, *f.reach)
	s.written = append(s.written, f)
}

func (s *story) reachOf(name string) *reach {
	stat := func(name string) *syscall.Stat_t {
		info, err := os.Lstat(s.live(name))
		testenv.Check(s, err)
		return info.Sys().(*syscall.Stat_t)
	}
	r := &reach{mode: stat(name).Mode & 0o7777, owner: stat(name).Uid}
	for dir := filepath.Dir(name); dir != "/"; dir = filepath.Dir(dir) {
		r.dirs = append(r.dirs, [2]uint32{stat(dir).Uid, stat(dir).Mode & 0o77})
	}
	return r
}

// retire removes all deployments but the good ones that are kept.
func (s *story) retire() {
	s.good = s.good[:min(len(s.good), 2+s.IntN(2))]
	node := &state.State{Booted: s.booted}
	node.Order.Good = s.good
	for id := range s.roots {
		if slices.Contains(s.good, id) {
			node.Add(deployment.Info{ID: id}, "")
		} else {
			node.Retired = append(node.Retired, id)
		}
	}
	testenv.Check(s, etcdir.On(s.data).Sweep(node))
}

func (s *story) upgrade() {
	s.boot(s.newImage(), s.booted)
	s.good = slices.Insert(s.good, 0, s.booted)
	s.retire()
}

// wantStillInPlace holds going back to the stronger promise that nothing even moves.
func (s *story) wantStillInPlace(files []*ownFile) {
	for _, f := range files {
		if slices.Contains(s.written, f) && !s.inPlace(f) && f.path != "/etc/os-release" {
			s.fail("going back has taken %q from %s", f.text, f.path)
		}
	}
}

func (s *story) placed() []*ownFile {
	return slices.DeleteFunc(slices.Clone(s.written), func(f *ownFile) bool { return f.reach == nil || !s.inPlace(f) })
}

func (s *story) failTrial() {
	before, old := s.placed(), s.booted
	s.boot(s.newImage(), old)
	if s.check(); s.IntN(2) == 0 {
		s.edit()
		before = nil
	}
	s.boot(old, 0)
	s.wantStillInPlace(before)
	s.retire()
}

func (s *story) rollBack() {
	if len(s.good) < 2 {
		return
	}
	var before []*ownFile
	if s.IntN(2) == 0 {
		s.did("rollback on the running node")
		before = s.placed()
		testenv.Check(s, etcdir.On(s.data).HandOver(s.booted, s.good[1]))
	}
	s.good = s.good[1:]
	s.boot(s.good[0], 0)
	s.wantStillInPlace(before)
	s.retire()
}

func (s *story) restore() {
	name := append([]string{"/", "/etc", "/opt"}, storyPaths...)[s.IntN(len(storyPaths)+3)]
	take := []merge.Take{merge.TakeImage, merge.TakeImage, merge.TakeRights, merge.TakeMine}[s.IntN(4)]
	s.did("restore %s, in the way %d", name, take)
	plan, err := s.shared().Local().PlanRestore([]string{name}, take)
	testenv.Check(s, err)
	_, err = plan.Apply()
	testenv.Check(s, err)
	for _, f := range s.written {
		if take != merge.TakeMine && subpath.Within(f.path, name) {
			f.reach = nil
		}
	}
}

func (s *story) undo() {
	plan, err := s.shared().Local().PlanUndo("", nil)
	testenv.Check(s, err)
	if len(plan.Paths) == 0 {
		return
	}
	// It fails, and changes nothing, if a directory has gone since.
	_, err = plan.Apply()
	s.did("undo %s, with %v: %v", plan.Name, plan.Paths, err)
	for _, f := range s.written {
		if subpath.Within(f.path, plan.Paths...) {
			f.reach = nil
		}
	}
}

func (s *story) check() {
	s.Helper()
	elsewhere := map[string]bool{}
	for _, top := range []persist.Entry{persist.SetAside, persist.Deployments} {
		_ = filepath.WalkDir(s.data.Path(top), func(name string, entry fs.DirEntry, err error) error {
			if text, isFile := textAt(name); isFile && !strings.Contains(name, string(persist.ImageEtc)) && !strings.Contains(name, string(persist.EtcBeforeRollback)) {
				elsewhere[text] = true
			}
			return nil
		})
	}
	if info, err := os.Stat(s.data.Path(persist.SetAside)); err == nil && info.Mode().Perm() != 0o700 {
		s.fail("what is set aside has the mode %v", info.Mode())
	}
	for _, f := range s.written {
		if !s.inPlace(f) {
			if f.reach = nil; !elsewhere[f.text] {
				s.fail("%q, at %s, is lost", f.text, f.path)
			}
		}
		if f.reach == nil {
			continue
		}
		now := s.reachOf(f.path)
		wider := now.mode&^f.reach.mode != 0 || now.owner != f.reach.owner
		for i, dir := range now.dirs {
			wider = wider || dir[0] != f.reach.dirs[i][0] || dir[1]&^f.reach.dirs[i][1] != 0
		}
		if wider {
			s.fail("%q, at %s, had the rights %o and has %o", f.text, f.path, *f.reach, *now)
		}
	}
}
