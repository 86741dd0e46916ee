package machine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/hooks"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Offline is a block device or an image file that is not the running system.
type Offline string

type offlineDisk struct{ openDisk }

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
	o := &offlineDisk{openDisk{access: access}}
	defer o.closeOnError(&err)
	if err := o.openPath(ctx, string(path)); err != nil {
		return nil, err
	}
	if err := o.disk.Installed(); err != nil {
		return nil, err
	}
	p := &Parts{Disk: o}
	if err := o.fill(ctx, p); err != nil || access != Repair {
		return p, err
	}
	// Only here, since a node that runs has its store mounted.
	mended, err := p.Store.Mend()
	p.Repairs = append(p.Repairs, mended...)
	return p, err
}

func (o *offlineDisk) openPath(ctx context.Context, path string) error {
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

// Etc is the disk's own: a rescue shell must not get an image past the node's
// trust settings by having none.
func (o *offlineDisk) Etc(id int) (string, error) { return etcOn(o, id) }

func etcOn(disk Disk, id int) (string, error) {
	data, err := disk.Data()
	if err == nil && !data.HasEtc(id) {
		err = fault.Failed.Errorf(reason.DataUnusable, "deployment %d has no /etc on the data partition: run osupgrade repair", id)
	}
	return data.Etc(id), err
}

// OverlayUsr implements System.
func (path Offline) OverlayUsr(context.Context) (bool, error) {
	return false, fault.Usage.Errorf(reason.Usage, "%s is not running, and an overlay lasts only until the next boot", string(path))
}

// Nothing runs on an offline disk, so these have nothing to say.

func (Offline) Working(context.Context) (state.Arming, error) { return state.Arming{}, nil }
func (Offline) CheckHealth(context.Context, *state.Deployment, bool, []health.Check) error {
	return nil
}
func (Offline) Observe(context.Context, state.Arming) *health.Failure { return nil }
func (Offline) RunningRoot() string                                   { return "" }
func (Offline) DataInUse() (persist.Dir, bool)                        { return "", false }
func (Offline) Hooks(state.HookStage) ([]hooks.Hook, error)           { return nil, nil }
func (Offline) LockHooks(context.Context) (func(), error)             { return func() {}, nil }
func (Offline) TrialTimeLeft() (time.Duration, bool)                  { return 0, false }
func (Offline) EndTrial()                                             {}
func (Offline) FailedUnits(context.Context, []string) []state.Unit    { return nil }
func (Offline) CompleteStatus(*api.Status)                            {}
func (Offline) CompleteEvent(context.Context, *api.Event)             {}
func (Offline) Findings(context.Context, time.Time) []api.Finding     { return nil }
