package machine

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout/installed"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Offline is a block device or an image file that is not the running system.
type Offline string

// Open implements Machine.
func (path Offline) Open(ctx context.Context, access Access) (*Parts, error) {
	if err := refuseVirtual(string(path)); err != nil {
		return nil, err
	}
	p, err := path.openInstalled(ctx, access)
	// An adopted machine's root may be a partition, or on a disk that its active LVM holds.
	if fault.Has(err, reason.NotInstalled, reason.NotADisk, reason.UnsupportedDisk, reason.DiskInUse) && isDisk(string(path)) {
		if p, adoptedErr := path.openAdopted(ctx, access); !errors.Is(adoptedErr, fs.ErrNotExist) {
			return p, adoptedErr
		}
	}
	return p, err
}

func isDisk(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.Mode().IsRegular() || info.Mode().Type() == os.ModeDevice)
}

func (path Offline) openInstalled(ctx context.Context, access Access) (_ *Parts, err error) {
	o := &opening{access: access}
	defer o.closeOnError(&err)
	if err := o.openPath(ctx, string(path)); err != nil {
		return nil, err
	}
	if err := o.disk.Installed(); err != nil {
		return nil, err
	}
	p, disk, err := o.installedParts(ctx, installed.Options{})
	if err != nil || access != Repair {
		return p, err
	}
	mended, err := disk.MendStore()
	p.Repairs = append(p.Repairs, mended...)
	return p, err
}

func (o *opening) openPath(ctx context.Context, path string) error {
	if os.Geteuid() != 0 {
		return errNeedsRoot
	}
	if _, err := os.Stat(path); err != nil {
		return fault.Usage.Errorf(reason.NotADisk, "--disk: %w", err)
	}
	if !isDisk(path) {
		return fault.Usage.Errorf(reason.NotADisk, "%s is neither a block device nor an image file", path)
	}
	// Two runs that name different paths to one disk must meet at one lock.
	path = partition.Resolve(path)
	if err := o.lock(ctx, path); err != nil {
		return err
	}
	if o.access.Writes() {
		return o.open(path, partition.Offline)
	}
	return o.open(path, partition.Look)
}

func (path Offline) String() string { return string(path) }
