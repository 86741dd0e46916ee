package boot

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Partitions is the Disk that osupgrade install makes.
type Partitions struct {
	// FindDevice gives the disk that holds the root filesystem.
	FindDevice func() (string, error)
}

// Mount implements Disk.
func (p Partitions) Mount(ctx context.Context, bootDir, dataDir string) error {
	path, err := p.FindDevice()
	if err != nil {
		return err
	}
	disk, err := partition.Open(path, partition.Online)
	if err != nil {
		return err
	}
	defer func() { warn(path, disk.Close()) }()
	if clones := machine.CheckClones(disk); clones != nil {
		warn("the boot partition", attach(disk, partition.Boot, bootDir, false))
		return clones
	}
	warn("the boot partition", check(ctx, disk, partition.Boot))
	warn("the boot partition", attach(disk, partition.Boot, bootDir, true))
	if err := check(ctx, disk, partition.Data); partition.CheckGaveUp(err) {
		// e2fsck names the node's files, and this error is shown to any user and to the cluster.
		logrus.Error(err)
		return fault.WithOutput(errors.New("the data partition is corrupt: the kernel's log has what e2fsck found"), err.Error())
	} else if err != nil {
		return fmt.Errorf("the data partition is corrupt: %w", err)
	}
	if err := attach(disk, partition.Data, dataDir, true); err != nil {
		return err
	}
	warn("growing the data partition", disk.GrowData(dataDir))
	return nil
}

func check(ctx context.Context, disk *partition.Disk, name partition.Name) error {
	mended, err := disk.MendSuperblock(ctx, name)
	if mended {
		logrus.Info(machine.MendedSuperblock(name))
	} else if err == nil {
		err = disk.Check(ctx, name, false)
	}
	if fault.Has(err, reason.MissingTool) {
		logrus.Warn(err)
		return nil
	}
	return err
}

func attach(disk *partition.Disk, name partition.Name, dir string, writable bool) error {
	m, err := disk.Mount(name, writable)
	if err != nil {
		return err
	}
	return errors.Join(m.Attach(dir), m.Close())
}
