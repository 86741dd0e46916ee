package partition

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Mount is a mounted partition that only this process can reach.
type Mount struct {
	name   Name
	device string
	handle *os.File
}

// Mount mounts a partition. On a disk opened to Look it is never writable.
func (d *Disk) Mount(name Name, writable bool) (*Mount, error) {
	device, err := d.device(name)
	if err != nil {
		return nil, err
	}
	writable = writable && d.access != Look
	fsType, options := d.mountOptions(name, writable)
	handle, err := mount(fsType, append(options, "source="+device), writable)
	if err != nil {
		return nil, fmt.Errorf("mount partition %q of %s: %w", name, d.path, err)
	}
	return &Mount{name: name, device: device, handle: handle}, nil
}

func (d *Disk) mountOptions(name Name, writable bool) (fsType string, options []string) {
	fsType, noReplay := "ext4", "noload"
	switch name {
	case Pool:
		fsType, noReplay = "btrfs", "rescue=nologreplay"
	case RootA, RootB:
		// A slot is written once, so zeroing its unused inodes is wasted wear.
		options = []string{"noinit_itable"}
	default:
		options = []string{"errors=remount-ro"}
		if d.access != Online {
			// The node zeroes its inode tables itself, when it has the time.
			options = append(options, "noinit_itable")
		}
	}
	if !writable {
		options = append(options, "ro")
	}
	if d.access == Look {
		options = append(options, noReplay)
	}
	return fsType, options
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

// makeWritable is for the pool, which the running root holds read-only. The
// root stays so, by its own mount flag and by its subvolume's.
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

// Path leads to the mount's root. It means nothing to another process.
func (m *Mount) Path() string { return fmt.Sprintf("/proc/self/fd/%d/.", m.handle.Fd()) }

// Attach makes the mount visible at dir, where it outlives Close.
func (m *Mount) Attach(dir string) error {
	if err := unix.MoveMount(int(m.handle.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount partition %q at %s: %w", m.name, dir, err)
	}
	return nil
}

// Sync puts all that was written in its final place on the medium, where even
// a reader that replays no journal finds it, and reports any write that failed.
func (m *Mount) Sync() error {
	if err := record.SyncFS(m.Path()); err != nil {
		return fmt.Errorf("flush partition %q: %w", m.name, err)
	}
	// syncfs writes the last metadata after its own cache flush.
	return record.Sync(m.device)
}

// Close unmounts the partition.
func (m *Mount) Close() error { return m.handle.Close() }
