package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/finding"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/bootorder"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

var errNeedsRoot = fault.Usage.Errorf("needs-root", "this needs root, to mount the disk: run it with sudo")

// openDisk is what both kinds of machine do with a disk that osupgrade made.
type openDisk struct {
	access Access
	held   *lock.Lock      // nil if only the records are read
	disk   *partition.Disk // nil if only the records are read
	data   *partition.Mount
	// efi is where the firmware shows its variables, if it is what starts the disk.
	efi string
	// closers run last to first.
	closers []func() error
}

func (o *openDisk) lock(ctx context.Context, file string) (err error) {
	if o.held, err = Lock(ctx, file, o.access, file == live.Lock && live.Mounted(live.Boot)); o.held != nil {
		o.closers = append(o.closers, o.held.Release)
	}
	return err
}

func (o *openDisk) open(path string, mode partition.Access) (err error) {
	if o.disk, err = partition.Open(path, mode); err == nil {
		o.closers = append(o.closers, o.disk.Close)
	}
	return err
}

// fill completes the parts, and mounts the boot partition unless they have it.
func (o *openDisk) fill(ctx context.Context, p *Parts) error {
	if p.Lock = o.held; o.held != nil {
		p.Store = store.Open(o.disk, o.access == WriteStore)
		o.closers = append(o.closers, p.Store.Close)
	}
	if p.Boot == "" {
		if err := o.mountBoot(ctx, p); err != nil {
			return err
		}
	}
	p.Order = bootorder.GRUB(string(p.Boot), o.disk, o.efi)
	return nil
}

func (o *openDisk) mountBoot(ctx context.Context, p *Parts) error {
	mount := func() (*partition.Mount, error) { return o.disk.Mount(partition.Boot, o.access.Writes()) }
	var checkErr error
	if o.access == Repair {
		// On a disk that fails, e2fsck would take what it cannot read for damage.
		if err := o.disk.Probe(partition.Boot); err != nil {
			return fault.IO("the boot partition", err)
		}
		checkErr = o.disk.Check(ctx, partition.Boot, true)
	}
	boot, err := mount()
	// Only e2fsck's own verdict is a reason to start afresh.
	if _, gaveUp := errors.AsType[*exec.ExitError](checkErr); gaveUp && err != nil && !fault.IsIO(err) {
		p.Repairs = []string{"made the boot partition's filesystem anew"}
		if err := o.disk.Format(ctx, partition.Boot); err != nil {
			return err
		}
		boot, err = mount()
	}
	switch {
	case err == nil:
		p.Boot, o.closers = persist.Boot(boot.Path()), append(o.closers, boot.Close)
	case fault.IsIO(err):
		return fault.IO("the boot partition", err)
	case o.access == Repair:
		return errors.Join(checkErr, err)
	case o.access.Writes():
		return fault.Failed.Errorf("boot-unusable", "%w: run osupgrade repair", err)
	default:
		// GRUB finds no file there either, and goes by the deployments alone.
		p.Boot, p.BootFault = os.DevNull, fmt.Errorf("the boot partition is damaged: %w: run osupgrade repair", err)
	}
	return nil
}

func (o *openDisk) Data() (_ persist.Dir, err error) {
	if o.disk == nil {
		return "", errors.New("the data partition is not mounted")
	}
	if o.data == nil {
		if o.data, err = o.disk.Mount(partition.Data, o.access.Writes()); err != nil {
			return "", fault.Failed.Errorf("data-unusable", "%w: run osupgrade repair --data", err)
		}
	}
	return persist.Dir(o.data.Path()), nil
}

func (o *openDisk) unmountData() error {
	mount := o.data
	if o.data = nil; mount == nil {
		return nil
	}
	return mount.Close()
}

func (o *openDisk) MendData(ctx context.Context, format bool) error {
	if err := o.unmountData(); err != nil {
		return err
	}
	if format {
		return o.disk.Format(ctx, partition.Data)
	}
	if err := o.disk.Check(ctx, partition.Data, true); err != nil {
		return fault.Failed.Errorf("data-unusable", "%w\ncopy off what can be saved; osupgrade repair --format-data --yes then starts with empty state", err)
	}
	return nil
}

func (o *openDisk) Hardware() Hardware {
	h := Hardware{Arch: o.disk.Arch()}
	if h.Arch == runtime.GOARCH {
		h.Drivers = o.disk.Drivers()
	}
	return h
}

func (o *openDisk) Findings() []api.Finding {
	_, err := tool.Mke2fs.Path()
	return []api.Finding{finding.Of("tools", err, "mke2fs is there", "install e2fsprogs, or work from a rescue system that has it")}
}

func (o *openDisk) Close() error {
	err := o.unmountData()
	for _, close := range slices.Backward(o.closers) {
		err = errors.Join(err, close())
	}
	return err
}

// closeOnError is for an Open that fails halfway.
func (o *openDisk) closeOnError(err *error) {
	if *err != nil {
		*err = errors.Join(*err, o.Close())
	}
}
