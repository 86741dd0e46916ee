package boot

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/layout/data"
	"github.com/osupgrade/osupgrade/internal/layout/ext4"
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
	boot := disk.Filesystem(partition.Boot)
	if clones := machine.CheckClones(disk); clones != nil {
		warn("mount the boot partition", ext4.Attach(boot, bootDir, false))
		return clones
	}
	warn("check the boot partition", ext4.CheckAtBoot(ctx, boot))
	warn("mount the boot partition", ext4.Attach(boot, bootDir, true))
	return data.On(disk, true).Attach(ctx, dataDir)
}
