package machine

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/installed"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

var errNeedsRoot = fault.Usage.Errorf(reason.NeedsRoot, "this needs root, to mount the disk: run it with sudo")

// opening is a machine that is being opened, with all that has to be closed again.
type opening struct {
	access Access
	held   *lock.Lock      // nil if only the records are read
	disk   *partition.Disk // nil if no disk was opened
	// closers run last to first.
	closers []func() error
}

func (o *opening) lock(ctx context.Context, file string) (err error) {
	if o.held, err = Lock(ctx, file, o.access, file == live.Lock && live.Mounted(live.Boot)); o.held != nil {
		o.closers = append(o.closers, o.held.Release)
	}
	return err
}

func (o *opening) open(path string, mode partition.Access) (err error) {
	if o.disk, err = partition.Open(path, mode); err == nil {
		o.closers = append(o.closers, o.disk.Close)
	}
	return err
}

// installedParts opens the layout of the disk, which osupgrade made.
func (o *opening) installedParts(ctx context.Context, options installed.Options) (*Parts, *installed.Disk, error) {
	options.Write, options.WriteStore, options.Repair = o.access.Writes(), o.access == WriteStore, o.access == Repair
	disk, err := installed.Open(ctx, o.disk, options)
	if err != nil {
		return nil, nil, err
	}
	o.closers = append(o.closers, disk.Close)
	p := o.parts(disk.Parts)
	p.BootFault, p.Repairs, p.Hardware = disk.BootFault, disk.Repairs, o.hardwareOfDisk
	return p, disk, nil
}

// parts withholds the store from a run that has no lock.
func (o *opening) parts(l layout.Parts) *Parts {
	if o.held == nil {
		l.Store = nil
	}
	return &Parts{Lock: o.held, Layout: l, Close: o.close}
}

func (o *opening) hardwareOfDisk() Hardware {
	h := Hardware{Arch: o.disk.Arch()}
	if h.Arch == runtime.GOARCH {
		h.Drivers = o.disk.Drivers()
	}
	return h
}

func (o *opening) close() (err error) {
	for _, close := range slices.Backward(o.closers) {
		err = errors.Join(err, close())
	}
	return err
}

// closeOnError is for an Open that fails halfway.
func (o *opening) closeOnError(err *error) {
	if *err != nil {
		*err = errors.Join(*err, o.close())
	}
}
