package machine

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/bootorder"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

var errNeedsRoot = fault.Usage.Errorf(reason.NeedsRoot, "this needs root, to mount the disk: run it with sudo")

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
	if o.access == Repair {
		o.repairSuperblocks(ctx, p)
	}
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

func (o *openDisk) Hardware() Hardware {
	h := Hardware{Arch: o.disk.Arch()}
	if h.Arch == runtime.GOARCH {
		h.Drivers = o.disk.Drivers()
	}
	return h
}

func (o *openDisk) Findings() []api.Finding {
	_, err := tool.Mke2fs.Path()
	return []api.Finding{finding.Of(finding.Tools, err, "mke2fs is there", "install e2fsprogs, or work from a rescue system that has it")}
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
