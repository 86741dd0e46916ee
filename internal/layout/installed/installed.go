// Package installed opens a disk that osupgrade made. It joins a store, ab or snapshot, with
// our GRUB, the boot partition and the data partition.
package installed

import (
	"context"
	"errors"
	"slices"

	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/ab"
	"github.com/osupgrade/osupgrade/internal/layout/data"
	"github.com/osupgrade/osupgrade/internal/layout/grub"
	"github.com/osupgrade/osupgrade/internal/layout/snapshot"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Options say what a disk is opened for.
type Options struct {
	// Write allows changes to the boot and data partitions, and WriteStore to the deployments too.
	Write, WriteStore bool
	// Repair first repairs the superblocks and the boot partition's filesystem.
	Repair bool
	// Records is the boot partition, if that is mounted already.
	Records persist.Boot
	// EFI is /sys/firmware/efi if this machine boots the disk.
	EFI string
}

// Disk is an open disk.
type Disk struct {
	Parts layout.Parts
	// BootFault says why the boot partition could not be mounted, and Repairs lists what was repaired.
	BootFault error
	Repairs   []string

	disk    *partition.Disk
	options Options
	data    *data.Volume
	// mendStore is nil for a store that needs no repair of its own.
	mendStore func() ([]string, error)
	// closers run last to first.
	closers []func() error
}

// Open mounts only the boot partition. The caller closes disk, after the result.
func Open(ctx context.Context, disk *partition.Disk, options Options) (*Disk, error) {
	d := &Disk{disk: disk, options: options, data: data.On(disk, options.Write)}
	d.Parts = layout.Parts{Records: options.Records, Data: d.data, Repair: layout.Repair{Data: d.data}}
	if options.Repair {
		d.repairSuperblocks(ctx)
	}
	d.openStore()
	if options.Records == "" {
		if err := d.mountBoot(ctx); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	p := &d.Parts
	p.Loader, p.BootCode, p.Repair.Loader = grub.Open(string(p.Records), disk, options.EFI)
	p.Repair.Checks = append(p.Repair.Checks, checkTools)
	return d, nil
}

// RecordsOnly gives the parts that need only the mounted boot partition. It has no Store and no Data.
func RecordsOnly(records persist.Boot, efi string) layout.Parts {
	p := layout.Parts{Records: records}
	p.Loader, p.BootCode, p.Repair.Loader = grub.Open(string(records), nil, efi)
	return p
}

func (d *Disk) openStore() {
	p := &d.Parts
	if _, ok := d.disk.Find(partition.Pool); ok {
		pool := snapshot.Open(d.disk, d.options.WriteStore)
		p.Store, p.Space, p.Repair.Checks = pool, pool.Space(), append(p.Repair.Checks, pool.Findings)
		d.mendStore, d.closers = pool.Mend, append(d.closers, pool.Close)
		return
	}
	slot, _ := d.disk.Find(partition.RootA)
	slots := ab.Open(d.disk)
	p.Store, p.Space, d.closers = slots, ab.Space(slot.Size), append(d.closers, slots.Close)
}

// PlannedSpace is that of the store that a layout would have, in a slot or a pool of that size.
func PlannedSpace(name api.Layout, size int64) layout.Space {
	if name == api.Snapshots {
		return snapshot.PlannedSpace(size)
	}
	return ab.Space(size)
}

// Format makes the filesystems of a disk that was just partitioned. A slot gets its own when it is filled.
func Format(ctx context.Context, disk *partition.Disk) error {
	if err := disk.Format(ctx, partition.Boot); err != nil {
		return err
	}
	volume := data.On(disk, true)
	if err := errors.Join(volume.Format(ctx), volume.Close()); err != nil {
		return err
	}
	if _, ok := disk.Find(partition.Pool); ok {
		return disk.Format(ctx, partition.Pool)
	}
	return nil
}

// Close unmounts all that was mounted.
func (d *Disk) Close() error {
	err := d.data.Close()
	for _, close := range slices.Backward(d.closers) {
		err = errors.Join(err, close())
	}
	return err
}
