package machine

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/backup"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// mountBoot gives the parts their boot partition. A command that only reads mends nothing.
func (o *openDisk) mountBoot(ctx context.Context, p *Parts) error {
	var boot *partition.Mount
	var err error
	if o.access == Repair {
		boot, err = o.repairBoot(ctx, p)
	} else {
		boot, err = o.mountMended(ctx, partition.Boot)
	}
	switch {
	case err == nil:
	case fault.IsIO(err):
		return fault.IO("the boot partition", err)
	case o.access == Repair:
		return err
	case o.access.Writes():
		return fault.Failed.Errorf(reason.BootUnusable, "%w: run osupgrade repair", err)
	default:
		p.BootFault = fmt.Errorf("the boot partition is damaged: %w: run osupgrade repair", err)
		if boot, err = o.disk.ViewBoot(); err != nil {
			// GRUB finds no file there either, and goes by the deployments alone.
			p.Boot = os.DevNull
			return nil
		}
	}
	p.Boot, o.closers = persist.Boot(boot.Path()), append(o.closers, boot.Close)
	return nil
}

// mountMended mends a torn superblock on the way, if this command writes.
func (o *openDisk) mountMended(ctx context.Context, name partition.Name) (*partition.Mount, error) {
	mount, err := o.disk.Mount(name, o.access.Writes())
	if !o.access.Writes() || !errors.Is(err, partition.ErrTornSuperblock) {
		return mount, err
	}
	if _, err := o.disk.MendSuperblock(ctx, name); err != nil {
		return nil, err
	}
	logrus.Warn(MendedSuperblock(name))
	return o.disk.Mount(name, true)
}

// MendedSuperblock tells a person that a torn superblock was mended.
func MendedSuperblock(name partition.Name) string {
	return fmt.Sprintf("mended: the superblock of partition %q had a wrong checksum, and e2fsck has checked the filesystem", name)
}

// repairSuperblocks leaves what it cannot mend to the steps that use each partition.
func (o *openDisk) repairSuperblocks(ctx context.Context, p *Parts) {
	for _, name := range []partition.Name{partition.Boot, partition.Data, partition.RootA, partition.RootB} {
		if mended, _ := o.disk.MendSuperblock(ctx, name); mended {
			p.Repairs = append(p.Repairs, MendedSuperblock(name))
		}
	}
}

func (o *openDisk) repairBoot(ctx context.Context, p *Parts) (*partition.Mount, error) {
	// On a disk that fails, e2fsck would take what it cannot read for damage.
	if err := o.disk.Probe(partition.Boot); err != nil {
		return nil, err
	}
	losses, checkErr := o.disk.Losses(ctx, partition.Boot)
	if len(losses) > 0 {
		saved, err := o.openSaved()
		if err == nil {
			err = o.saveBootImage(saved, p)
		}
		if err != nil {
			return nil, err
		}
	}
	if checkErr == nil {
		checkErr = o.disk.Check(ctx, partition.Boot, true)
	}
	boot, err := o.disk.Mount(partition.Boot, true)
	switch {
	case err == nil:
		p.Repairs = append(p.Repairs, persist.Boot(boot.Path()).ReclaimOrphans()...)
		return boot, nil
	case fault.IsIO(err):
		return nil, err
	case !partition.CheckGaveUp(checkErr):
		// Only e2fsck's own verdict is a reason to start afresh.
		return nil, errors.Join(checkErr, err)
	}
	if err := o.formatBoot(ctx, p); err != nil {
		return nil, err
	}
	return o.disk.Mount(partition.Boot, true)
}

func (o *openDisk) openSaved() (backup.Dir, error) {
	data, _ := o.Data() // without it, the copy goes to this host
	return backup.Open(data)
}

func (o *openDisk) saveBootImage(saved backup.Dir, p *Parts) error {
	where, err := saved.Keep("boot.img", o.disk.Bytes(partition.Boot))
	p.Repairs = append(p.Repairs, "saved the damaged boot partition as "+where)
	return err
}

// formatBoot carries over each file that can still be read. They wait on the data
// partition meanwhile, where a repair that was cut short finds them again.
func (o *openDisk) formatBoot(ctx context.Context, p *Parts) error {
	saved, err := o.openSaved()
	if err != nil {
		return err
	}
	if err := o.saveBootImage(saved, p); err != nil {
		return err
	}
	files, from := saved.BootFiles(), ""
	if remains, err := o.disk.SalvageBoot(ctx); err == nil {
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
	if err := o.disk.FormatBoot(ctx, blockdev.PathForChild(dir)+"/."); err != nil {
		return err
	}
	action := "made the boot partition's filesystem anew"
	if files.HasRecords() {
		action += ", and kept its history and quarantine"
	}
	p.Repairs = append(p.Repairs, action)
	return os.RemoveAll(string(files))
}
