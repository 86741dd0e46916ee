// Package data is the one place that opens the data partition: for init, for install and for
// every other command. It is a stack of block devices, with ext4 on the top one.
package data

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout/ext4"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Volume is the data of a disk that osupgrade made. It implements layout.Data and layout.DataRepair.
type Volume struct {
	top        Layer
	filesystem partition.Filesystem
	writable   bool
	mount      *partition.Mount
}

// On gives a disk's data. It opens nothing yet.
func On(disk *partition.Disk, writable bool) *Volume { return onLayer(disk, stack(disk), writable) }

func onLayer(disk *partition.Disk, top Layer, writable bool) *Volume {
	return &Volume{top: top, filesystem: disk.FilesystemOn(partition.Data, top), writable: writable}
}

// Format makes an empty filesystem.
func (v *Volume) Format(ctx context.Context) error { return v.filesystem.Format(ctx) }

// Open mounts the filesystem where only this process can reach it.
func (v *Volume) Open() (_ persist.Dir, err error) {
	if v.mount == nil {
		// Callers have no context to give, and a check that has begun is best finished.
		if v.mount, err = ext4.Mount(context.Background(), v.filesystem, v.writable); err != nil {
			return "", unusable(err)
		}
	}
	return persist.Dir(v.mount.Path()), nil
}

func unusable(err error) error {
	if errors.Is(err, partition.ErrTornSuperblock) {
		return fault.Failed.Errorf(reason.DataUnusable, "%w: the next boot mends that, or run osupgrade repair", err)
	}
	return fault.Failed.Errorf(reason.DataUnusable, "%w: run osupgrade repair --data", err)
}

// Attach is for init. It checks the filesystem, mounts it at dir for the rest of
// the boot, and grows it if the disk has grown. Do not Close the Volume after that.
func (v *Volume) Attach(ctx context.Context, dir string) error {
	if err := ext4.CheckAtBoot(ctx, v.filesystem); partition.CheckGaveUp(err) {
		// e2fsck names the node's files, and this error is shown to any user and to the cluster.
		logrus.Error(err)
		return fault.WithOutput(errors.New("the data partition is corrupt: the kernel's log has what e2fsck found"), err.Error())
	} else if err != nil {
		return fmt.Errorf("the data partition is corrupt: %w", err)
	}
	if err := ext4.Attach(v.filesystem, dir, v.writable); err != nil {
		return err
	}
	if err := v.grow(dir); err != nil {
		logrus.Warnf("growing the data partition: %v", err)
	}
	return nil
}

func (v *Volume) grow(dir string) error {
	if err := v.top.Grow(); err != nil {
		return err
	}
	return v.filesystem.Grow(dir)
}

// Close unmounts the filesystem, and closes the stack.
func (v *Volume) Close() error { return errors.Join(v.unmount(), v.top.Close()) }

func (v *Volume) unmount() error {
	mount := v.mount
	if v.mount = nil; mount == nil {
		return nil
	}
	return mount.Close()
}
