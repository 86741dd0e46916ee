package installed

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout/ext4"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/backup"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// mountBoot mounts the boot partition. A command that only reads repairs nothing.
func (d *Disk) mountBoot(ctx context.Context) error {
	var boot *partition.Mount
	var err error
	if d.options.Repair {
		boot, err = d.repairBoot(ctx)
	} else {
		boot, err = ext4.Mount(ctx, d.disk.Filesystem(partition.Boot), d.options.Write)
	}
	switch {
	case err == nil:
	case fault.IsIO(err):
		return fault.IO("the boot partition", err)
	case d.options.Repair:
		return err
	case d.options.Write:
		return fault.Failed.Errorf(reason.BootUnusable, "%w: run osupgrade repair", err)
	default:
		d.BootFault = fmt.Errorf("the boot partition is damaged: %w: run osupgrade repair", err)
		if boot, err = d.disk.ViewBoot(); err != nil {
			// GRUB cannot read the partition either, and then looks only at the deployments.
			d.Parts.Records = os.DevNull
			return nil
		}
	}
	d.Parts.Records, d.closers = persist.Boot(boot.Path()), append(d.closers, boot.Close)
	return nil
}

func (d *Disk) repairBoot(ctx context.Context) (*partition.Mount, error) {
	// On a failing disk, e2fsck would mistake unreadable blocks for damage.
	if err := d.disk.Probe(partition.Boot); err != nil {
		return nil, err
	}
	losses, checkErr := d.disk.Filesystem(partition.Boot).Losses(ctx)
	if len(losses) > 0 {
		saved, err := d.openSaved()
		if err == nil {
			err = d.saveBootImage(saved)
		}
		if err != nil {
			return nil, err
		}
	}
	if checkErr == nil {
		checkErr = d.disk.Filesystem(partition.Boot).Check(ctx, true)
	}
	boot, err := d.disk.Mount(partition.Boot, true)
	switch {
	case err == nil:
		d.Repairs = append(d.Repairs, persist.Boot(boot.Path()).ReclaimOrphans()...)
		return boot, nil
	case fault.IsIO(err):
		return nil, err
	case !partition.CheckGaveUp(checkErr):
		// Format the partition only if e2fsck has run and could not repair it.
		return nil, errors.Join(checkErr, err)
	}
	if err := d.formatBoot(ctx); err != nil {
		return nil, err
	}
	return d.disk.Mount(partition.Boot, true)
}

func (d *Disk) openSaved() (backup.Dir, error) {
	data, _ := d.data.Open() // without it, the copy goes to this host
	return backup.Open(data)
}

func (d *Disk) saveBootImage(saved backup.Dir) error {
	where, err := saved.Keep("boot.img", d.disk.Bytes(partition.Boot))
	d.Repairs = append(d.Repairs, "saved the damaged boot partition as "+where)
	return err
}

// formatBoot carries over each file that can still be read. They wait on the data
// partition meanwhile, where a repair that was cut short finds them again.
func (d *Disk) formatBoot(ctx context.Context) error {
	saved, err := d.openSaved()
	if err != nil {
		return err
	}
	if err := d.saveBootImage(saved); err != nil {
		return err
	}
	files, from := saved.BootFiles(), ""
	if remains, err := d.disk.SalvageBoot(ctx); err == nil {
		defer remains.Close()
		from = remains.Path()
	} else if ctx.Err() != nil {
		return err
	}
	if err := files.Collect(from); err != nil {
		return err
	}
	dir, err := os.Open(string(files))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := d.disk.FormatBoot(ctx, blockdev.PathForChild(dir)+"/."); err != nil {
		return err
	}
	action := "made the boot partition's filesystem anew"
	if files.HasRecords() {
		action += ", and kept its history and quarantine"
	}
	d.Repairs = append(d.Repairs, action)
	return os.RemoveAll(string(files))
}
