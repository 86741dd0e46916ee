package boot

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestAnInitramfsThatAnOlderReleaseExposedIsCovered(t *testing.T) {
	testenv.NeedRoot(t)
	for mode, want := range map[os.FileMode]string{0o755: "a key", 0o700: ""} {
		root := t.TempDir()
		loaded := root + "/.osupgrade/initrd"
		testenv.Check(t, errors.Join(os.Mkdir(root+"/boot", mode), os.Mkdir(root+"/.osupgrade", 0o755),
			os.WriteFile(root+"/boot/initrd.img", []byte("a key"), 0o644), os.Link(root+"/boot/initrd.img", loaded)))
		testenv.Check(t, coverExposed(root, t.TempDir()+"/cover"))
		got, err := os.ReadFile(loaded)
		_ = unix.Unmount(loaded, unix.MNT_DETACH)
		if err != nil || string(got) != want {
			t.Errorf("with /boot of mode %o it reads %q, %v", mode, got, err)
		}
	}
}
