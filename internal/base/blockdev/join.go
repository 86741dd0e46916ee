package blockdev

import (
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// A filesystem that is mounted through two devices has two caches. If one of them writes, the
// other shows stale blocks beside fresh ones. So a reader joins the device and the mount that a writer has.

// writersLoop opens an existing writable loop device for the same range of the file. It returns nil if there is
// none, or if file is itself open for writing.
func writersLoop(file *os.File, start, size int64) (*os.File, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return nil, err
	}
	if flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0); err != nil || flags&unix.O_ACCMODE != unix.O_RDONLY {
		return nil, err
	}
	for _, dir := range sysfs.Loops() {
		if dir.Read("loop/offset") != strconv.FormatInt(start, 10) {
			continue
		}
		loop, err := os.Open(dir.Node())
		if err != nil {
			continue // it has been detached since
		}
		// Check only after opening the device: from then on it cannot be attached to another file.
		info, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
		if err == nil && backs(st, info) && info.Offset == uint64(start) && info.Sizelimit == uint64(size) && info.Flags&unix.LO_FLAGS_READ_ONLY == 0 {
			return loop, nil
		}
		_ = loop.Close() // it was not written
	}
	return nil, nil
}

func backs(file unix.Stat_t, loop *unix.LoopInfo64) bool {
	if file.Mode&unix.S_IFMT == unix.S_IFBLK {
		return loop.Rdevice == file.Rdev
	}
	return loop.Device == file.Dev && loop.Inode == file.Ino
}

// joiningOptions drops the read-only options, which the kernel refuses for a filesystem that is already mounted
// for writing. The new mount itself is still read-only.
func joiningOptions(options []string) []string {
	return slices.DeleteFunc(slices.Clone(options), func(option string) bool {
		return slices.Contains([]string{"ro", "noload", "norecovery", "rescue=nologreplay"}, option)
	})
}

// InUse reports whether a block device is mounted, or claimed in another way.
func InUse(device string) bool {
	f, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL|unix.O_NONBLOCK, 0)
	if err == nil {
		_ = f.Close() // it was not written
	}
	return errors.Is(err, unix.EBUSY)
}
