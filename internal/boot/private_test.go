package boot

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// belowDir is a Mounter that mounts for real, and only below that directory.
type belowDir string

func (d belowDir) check(dir string) error {
	if !strings.HasPrefix(dir, string(d)+"/") {
		return errors.New(dir + " is outside the root")
	}
	return nil
}

func (d belowDir) MakeMountPoint(string) error { return errors.ErrUnsupported }
func (d belowDir) Unmount(string, int) error   { return errors.ErrUnsupported }

func (d belowDir) Mount(source, dir, kind string, flags uintptr, options string) error {
	if err := d.check(dir); err != nil {
		return err
	}
	return unix.Mount(source, dir, kind, flags, options)
}

func TestAnInitramfsThatAnOlderReleaseExposedIsCovered(t *testing.T) {
	testenv.NeedRoot(t)
	for mode, want := range map[os.FileMode]string{0o755: "a key", 0o700: ""} {
		dir := t.TempDir()
		loaded := dir + "/.osupgrade/initrd"
		testenv.Check(t, errors.Join(os.Mkdir(dir+"/boot", mode), os.Mkdir(dir+"/.osupgrade", 0o755),
			os.WriteFile(dir+"/boot/initrd.img", []byte("a key"), 0o644), os.Link(dir+"/boot/initrd.img", loaded)))
		b := &boot{root: root(dir), mounter: belowDir(dir)}
		testenv.Check(t, errors.Join(os.MkdirAll(dir+"/run/osupgrade", 0o755), b.coverExposed()))
		got, err := os.ReadFile(loaded)
		_ = unix.Unmount(loaded, unix.MNT_DETACH)
		if err != nil || string(got) != want {
			t.Errorf("with /boot of mode %o it reads %q, %v", mode, got, err)
		}
	}
}
