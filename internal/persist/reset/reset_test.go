package reset

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/shareddir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

var (
	resetInfo  = deployment.Info{ID: 2, Init: "usr/lib/systemd/systemd"}
	resetKeeps = state.Reset{Keep: []string{"/etc/kept", "/home/me/note", "/srv", "/var/lib/db"}}
	freshFiles = map[string]string{
		"etc/motd": "image", "etc/kept/key": "mine", "var/lib/app/seed": "image", "var/lib/db/rows": "mine", "home/me/note": "mine", "srv/www": "mine",
	}
)

func writeFiles(t *testing.T, top string, files map[string]string) {
	for name, content := range files {
		path := filepath.Join(top, name)
		testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	}
}

// usedNode has run deployments 1 and 2 of the image at root.
func usedNode(t *testing.T) (d persist.Dir, root string) {
	testenv.NeedRoot(t)
	// syncfs on a real disk waits for all other writers too.
	top, err := os.MkdirTemp("/dev/shm", "osupgrade-test-")
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, os.RemoveAll(top)) })
	d, root = persist.Dir(top+"/data"), top+"/root"
	writeFiles(t, root, map[string]string{"etc/motd": "image", "etc/kept/revoked": "image", "var/lib/app/seed": "image", "var/lib/db/empty": "image"})
	for id := 1; id <= 2; id++ {
		testenv.Check(t, etcdir.On(d).Start(id, root+"/etc", func(string) error { return nil }))
		writeFiles(t, d.Etc(id), map[string]string{"motd": "mine", "machine-id": "old", "kept/key": "mine"})
		testenv.Check(t, os.Remove(d.Etc(id)+"/kept/revoked"))
	}
	shared, err := shareddir.Open(d, resetInfo, root, nil)
	testenv.Check(t, err)
	_, err = shared.Merge()
	testenv.Check(t, errors.Join(err, os.Remove(d.State("var/lib/db/empty"))))
	writeFiles(t, d.State(""), map[string]string{"var/lib/app/seed": "mine", "var/lib/db/rows": "mine", "home/me/note": "mine", "home/me/secret": "mine", "srv/www": "mine"})
	return d, root
}

// filesInUse is what a boot of that deployment would mount.
func filesInUse(t *testing.T, d persist.Dir, id int) map[string]string {
	files := map[string]string{}
	for top, at := range map[string]string{d.Etc(id): "etc", d.State(""): ""} {
		testenv.Check(t, fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || name == "hosts" {
				return err
			}
			content, err := os.ReadFile(filepath.Join(top, name))
			files[filepath.Join(at, name)] = string(content)
			return err
		}))
	}
	return files
}

// cutAfter ends work on the spot after so many exchanges, as a power cut would.
func cutAfter(t *testing.T, exchanges int, work func() error) {
	done := make(chan struct{})
	afterExchange = func() {
		if exchanges--; exchanges == 0 {
			runtime.Goexit()
		}
	}
	go func() {
		defer close(done)
		if err := work(); err != nil {
			t.Error(err)
		}
	}()
	<-done
	afterExchange = func() {}
}

func TestCutsInAResetLeaveOneStateOrTheOther(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		d, root := usedNode(t)
		old := filesInUse(t, d, 2)
		useFresh := func() error { return On(d).UseFresh(resetInfo, root, resetKeeps) }
		for range 1 + random.IntN(4) {
			cutAfter(t, 1+random.IntN(6), []func() error{useFresh, useFresh, On(d).UseOld}[random.IntN(3)])
		}
		finish, want := useFresh, freshFiles
		if random.IntN(2) == 0 {
			finish, want = On(d).UseOld, old
		}
		testenv.Check(t, errors.Join(finish(), finish()))
		if got := filesInUse(t, d, 2); !maps.Equal(got, want) {
			t.Fatalf("seed %d: the node has %v, want %v", seed, got, want)
		}
	}
}

func TestAResetThatIsKeptLeavesNothingOld(t *testing.T) {
	d, root := usedNode(t)
	writeFiles(t, d.Path(persist.SetAside, "7"), map[string]string{"etc/machine-id": "old"})
	testenv.Check(t, On(d).UseFresh(resetInfo, root, resetKeeps))
	writeFiles(t, d.Etc(2), map[string]string{"machine-id": "new"})
	testenv.Check(t, errors.Join(On(d).KeepFresh(2, []int{3, 2, 1}), On(d).KeepFresh(2, []int{3, 2, 1}), On(d).UseOld(), On(d).Clear()))
	want := maps.Clone(freshFiles)
	want["etc/machine-id"] = "new"
	for id := 1; id <= 2; id++ {
		if got := filesInUse(t, d, id); !maps.Equal(got, want) {
			t.Errorf("deployment %d has %v", id, got)
		}
	}
	if found := testenv.Run(t, "find", string(d), "-name", "secret", "-o", "-name", "machine-id"); strings.Count(found, "\n") != 2 {
		t.Errorf("the partition has %s", found)
	}
}

func TestGoingBackSurvivesWhatTheFreshSystemDidToKeptDirectories(t *testing.T) {
	d, root := usedNode(t)
	outside := t.TempDir()
	writeFiles(t, outside, map[string]string{"db/file": "outside"})
	testenv.Check(t, On(d).UseFresh(resetInfo, root, resetKeeps))
	writeFiles(t, d.State("srv"), map[string]string{"www": "later"})
	testenv.Check(t, errors.Join(os.RemoveAll(d.State("var/lib")), os.Symlink(outside, d.State("var/lib")), On(d).UseOld()))
	_, err := os.Stat(outside + "/db/file")
	if got := filesInUse(t, d, 2); err != nil || got["srv/www"] != "later" || got["home/me/secret"] != "mine" || got["var/lib/app/seed"] != "mine" {
		t.Errorf("the node has %v; outside it: %v", got, err)
	}
}

func TestWhatCanBeKept(t *testing.T) {
	d, root := usedNode(t)
	testenv.Check(t, errors.Join(os.Symlink("var/home", root+"/home"), os.Symlink("../var/lib/db", d.State("srv/link")),
		os.Symlink("/run/gone", d.State("srv/dangling")), os.Symlink("loop", d.State("srv/loop"))))
	view, err := ViewOf(d, resetInfo, root)
	testenv.Check(t, err)
	for named, want := range map[string]string{
		"/var/home/me/ /home/me/note /etc/../etc/kept": "/etc/kept /home/me",
		"/var":           "/etc/kept/key /home /var",
		"/var/lib":       "/etc/kept/key /var/lib",
		"/srv/link":      "/etc/kept/key /srv/link /var/lib/db",
		"/srv/link/rows": "/etc/kept/key /srv/link /var/lib/db/rows",
		"/srv/dangling":  "/etc/kept/key /srv/dangling",
	} {
		got, err := view.Keepable(strings.Fields(named), []string{"", "/etc/missing", "/usr/key", "/etc/kept/key"})
		if err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %q, %v", named, got, err)
		}
	}
	for _, wrong := range []string{"", "var", "/", "/usr", "/var/lib/typo", "/srv/link/typo", "/srv/loop", "/srv/www/below", "/var/\xff"} {
		if _, err := view.Keepable([]string{wrong}, nil); !errors.Is(err, fault.Usage) {
			t.Errorf("%q gave %v", wrong, err)
		}
	}
}
