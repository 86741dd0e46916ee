package live

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestWritableTellsReadOnlyFromFull(t *testing.T) {
	testenv.NeedRoot(t)
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "data")
	testenv.Run(t, "mkfs.ext4", "-q", image, "8M")
	runtime.LockOSThread()
	testenv.Check(t, unix.Unshare(unix.CLONE_NEWNS))
	testenv.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	testenv.Run(t, "mount", "-o", "loop,errors=remount-ro", image, dir)
	defer testenv.Run(t, "umount", dir)

	testenv.Check(t, Writable(dir))
	if names, _ := os.ReadDir(dir); len(names) != 1 {
		t.Errorf("want only lost+found, got %v", names)
	}

	if err := os.WriteFile(dir+"/filler", make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	testenv.Check(t, Writable(dir))

	loop := filepath.Base(strings.TrimSpace(testenv.Run(t, "findmnt", "-no", "SOURCE", dir)))
	testenv.Check(t, os.WriteFile("/sys/fs/ext4/"+loop+"/trigger_fs_error", []byte("test"), 0))
	if err := Writable(dir); !errors.Is(err, unix.EROFS) {
		t.Errorf("after an error in the filesystem: got %v, want EROFS", err)
	}
}
