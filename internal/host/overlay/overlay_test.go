package overlay

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestWritesStayInMemoryAndMountsInsideStayInView(t *testing.T) {
	testenv.NeedRoot(t)
	top := t.TempDir()
	// Shared, as systemd has every mount.
	testenv.Check(t, errors.Join(mount("tmpfs", top, "tmpfs", 0, ""), mount("", top, "", unix.MS_SHARED, "")))
	t.Cleanup(func() { testenv.Check(t, unix.Unmount(top, unix.MNT_DETACH)) })
	at := func(name string) string { return filepath.Join(top, name) }
	for _, dir := range []string{"image/local", "image/doc", "usr", "shared", "scratch/2/draft"} {
		testenv.Check(t, os.MkdirAll(at(dir), 0o755))
	}
	testenv.Check(t, errors.Join(
		os.WriteFile(at("image/doc/old"), nil, 0o644), os.Chmod(at("image"), 0o751), os.Symlink("usr", at("link")),
		mount(at("image"), at("usr"), "", unix.MS_BIND, ""), mount("", at("usr"), "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""),
		mount("", at("usr"), "", unix.MS_PRIVATE, ""), mount("", at("usr"), "", unix.MS_SHARED, ""),
		mount(at("shared"), at("usr/local"), "", unix.MS_BIND, ""),
	))
	// A run was killed with a copy of the mounts in its draft.
	testenv.Check(t, mountScratch(at("scratch")))
	testenv.Check(t, errors.Join(os.MkdirAll(at("scratch/2/draft"), 0o700), mount(at("usr"), at("scratch/2/draft"), "", unix.MS_BIND|unix.MS_REC, "")))
	if os.WriteFile(at("usr/new"), nil, 0o644) == nil {
		t.Fatal("it is writable with no overlay")
	}

	for run := range 2 {
		if changed, err := Cover(at("scratch"), []string{at("missing"), at("link"), at("usr")}); err != nil || changed != (run == 0) {
			t.Fatalf("run %d gave %v, %v", run+1, changed, err)
		}
		testenv.Check(t, os.WriteFile(at("usr/new"), nil, 0o644))
	}
	testenv.Check(t, errors.Join(os.WriteFile(at("usr/local/kept"), nil, 0o644), unix.Rename(at("usr/doc"), at("usr/moved"))))
	for name, want := range map[string]bool{"usr/moved/old": true, "image/doc/old": true, "shared/kept": true, "image/new": false, "image/moved": false} {
		if _, err := os.Stat(at(name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
	if info, err := os.Stat(at("usr")); err != nil || info.Mode().Perm() != 0o751 {
		t.Errorf("its top is %v, %v", info, err)
	}
}
