// Package ext4 has the steps that the boot and the data filesystems share.
package ext4

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Mount mounts the filesystem. A writable mount first repairs a torn superblock.
func Mount(ctx context.Context, f partition.Filesystem, writable bool) (*partition.Mount, error) {
	mount, err := f.Mount(writable)
	if !writable || !errors.Is(err, partition.ErrTornSuperblock) {
		return mount, err
	}
	if _, err := f.RepairSuperblock(ctx); err != nil {
		return nil, err
	}
	logrus.Warn(mendedSuperblock(f))
	return f.Mount(true)
}

// RepairSuperblock repairs a torn superblock if it can, and says what it did. Whoever
// mounts the filesystem next reports any damage that is left.
func RepairSuperblock(ctx context.Context, f partition.Filesystem) (actions []string) {
	if mended, _ := f.RepairSuperblock(ctx); mended {
		return []string{mendedSuperblock(f)}
	}
	return nil
}

func mendedSuperblock(f partition.Filesystem) string {
	return fmt.Sprintf("mended: the superblock of partition %q had a wrong checksum, and e2fsck has checked the filesystem", f.Name())
}

// CheckAtBoot makes the repairs that are safe with nobody watching. An image without e2fsck boots unchecked.
func CheckAtBoot(ctx context.Context, f partition.Filesystem) error {
	mended, err := f.RepairSuperblock(ctx)
	if mended {
		logrus.Info(mendedSuperblock(f))
	} else if err == nil {
		err = f.Check(ctx, false)
	}
	if fault.Has(err, reason.MissingTool) {
		logrus.Warn(err)
		return nil
	}
	return err
}

// Attach mounts the filesystem at dir, where it outlives this process.
func Attach(f partition.Filesystem, dir string, writable bool) error {
	m, err := f.Mount(writable)
	if err != nil {
		return err
	}
	return errors.Join(m.Attach(dir), m.Close())
}
