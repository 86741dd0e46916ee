package partition

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Mount is a mounted partition that only this process can reach.
type Mount struct {
	name   Name
	device string
	handle *os.File
}

// Mount mounts the filesystem that lies directly on a partition.
func (d *Disk) Mount(name Name, writable bool) (*Mount, error) {
	return d.Filesystem(name).Mount(writable)
}

// Mount mounts the filesystem. On a disk opened to Look it is never writable.
func (f Filesystem) Mount(writable bool) (*Mount, error) {
	d, name := f.disk, f.name
	device, size, err := f.device.Open()
	if err != nil {
		return nil, err
	}
	writable = writable && d.access != Look
	fsType, options := d.mountOptions(name, writable)
	handle, err := blockdev.Mount(fsType, append(options, "source="+device), writable)
	if err != nil {
		if torn, readErr := tornHead(device, size); torn != nil && readErr == nil {
			err = ErrTornSuperblock
		}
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
			// Do not zero the inode tables now. The node does that in the background.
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

// Path returns a path to the mount's root. It is valid only in this process.
func (m *Mount) Path() string { return blockdev.Path(m.handle) }

// Device returns the path of the block device that is mounted.
func (m *Mount) Device() string { return m.device }

// Attach makes the mount visible at dir, where it outlives Close.
func (m *Mount) Attach(dir string) error {
	if err := unix.MoveMount(int(m.handle.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount partition %q at %s: %w", m.name, dir, err)
	}
	return nil
}

// Sync flushes all writes to their final place on the disk, where even a reader that replays no journal finds
// them. It reports any write that failed.
func (m *Mount) Sync() error {
	if err := record.SyncFS(m.Path()); err != nil {
		return fmt.Errorf("flush partition %q: %w", m.name, err)
	}
	// syncfs writes the last metadata after its own cache flush.
	return record.Sync(m.device)
}

// Close unmounts the partition.
func (m *Mount) Close() error { return m.handle.Close() }
