package merge

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// allLocks are chattr's +i and +a. statx and the ioctl give them the same bits.
const allLocks = unix.STATX_ATTR_IMMUTABLE | unix.STATX_ATTR_APPEND

func setLocks(name string, locks uint32) error {
	f, err := openFile(name)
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
	tree, err := loadTree(dir)
	if err == nil {
		err = tree.unlockAll(dir)
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func (e *entry) unlockAll(name string) (err error) {
	if e.isLocked() {
		err = setLocks(name, 0)
	}
	for base, child := range e.children {
		err = errors.Join(err, child.unlockAll(filepath.Join(name, base)))
	}
	return err
}
