package merge

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// allLocks are chattr's +i and +a. statx and the ioctl give them the same bits.
const allLocks = unix.STATX_ATTR_IMMUTABLE | unix.STATX_ATTR_APPEND

func setLocks(name string, locks uint32) error {
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags&^allLocks|locks))
	}
	return beneath.Failure("chattr", name, err)
}

// RemoveAll is os.RemoveAll, also for files that chattr has locked.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, unix.EPERM) {
		return err
	}
	err := filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err == nil && (d.IsDir() || d.Type().IsRegular()) {
			err = setLocks(name, 0)
		}
		return err
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
