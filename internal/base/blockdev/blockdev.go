// Package blockdev makes mounts and loop devices that live only as long as a file descriptor. The mounts appear
// under no path. A process that is killed therefore leaves neither behind.
package blockdev

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Path returns a path to the root of a mount. It is valid only in this process.
func Path(mount *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/.", mount.Fd()) }

// Mount takes the filesystem's own options, which must include source=DEVICE. If the filesystem is already mounted
// for writing, a read-only mount shares its superblock and cache.
func Mount(fsType string, options []string, writable bool) (*os.File, error) {
	file, err := mount(fsType, options, writable)
	if !writable && errors.Is(err, unix.EBUSY) {
		return mount(fsType, joiningOptions(options), false)
	}
	return file, err
}

func mount(fsType string, options []string, writable bool) (*os.File, error) {
	fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open the kernel's %s driver: %w", fsType, err)
	}
	config := os.NewFile(uintptr(fd), fsType)
	defer config.Close()
	for _, option := range options {
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(fd, key, value)
		} else {
			err = unix.FsconfigSetFlag(fd, key)
		}
		if err != nil {
			return nil, fmt.Errorf("option %s: %w", option, err)
		}
	}
	if err := unix.FsconfigCreate(fd); err != nil {
		return nil, err
	}
	attributes := unix.MOUNT_ATTR_NOATIME
	if !writable {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	handle, err := unix.Fsmount(fd, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(handle), fsType)
	if writable && fsType == "btrfs" {
		if err := makeWritable(handle); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return file, nil
}

// makeWritable remounts a filesystem that is already mounted read-only, as the pool is by the running root. That
// root stays read-only, because its subvolume is.
func makeWritable(handle int) error {
	var st unix.Statfs_t
	if err := unix.Fstatfs(handle, &st); err != nil || st.Flags&unix.ST_RDONLY == 0 {
		return err
	}
	fd, err := unix.Fspick(handle, "", unix.FSPICK_CLOEXEC|unix.FSPICK_EMPTY_PATH)
	if err != nil {
		return err
	}
	if err = unix.FsconfigSetFlag(fd, "rw"); err == nil {
		err = unix.FsconfigReconfigure(fd)
	}
	return errors.Join(err, unix.Close(fd))
}

// Loop attaches a range of a file to a loop device. The device is read-only if the file is open read-only. But if
// a writer already has a device for that range, a reader gets the writer's device.
func Loop(file *os.File, start, size, sector int64) (*os.File, error) {
	if loop, err := writersLoop(file, start, size); loop != nil || err != nil {
		return loop, err
	}
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{
		Fd:   uint32(file.Fd()),
		Size: uint32(sector),
		Info: unix.LoopInfo64{Offset: uint64(start), Sizelimit: uint64(size), Flags: unix.LO_FLAGS_AUTOCLEAR},
	}
	// Retry, because another process may take the free device first.
	for range 100 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			// Direct I/O avoids caching each block twice. Not every filesystem supports it.
			_ = unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_DIRECT_IO, 1)
			return loop, nil
		}
		if err = errors.Join(err, loop.Close()); !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}
