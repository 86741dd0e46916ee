package machine

import (
	"context"
	"os"
	"runtime"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/installed"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Booted is the running system. It opens only if osupgrade booted it, or has adopted the machine.
type Booted struct{}

// BootedRecords is where the agent and the job keep small files of their own.
var BootedRecords = persist.Boot(live.Boot).Records()

func (Booted) String() string { return "this machine" }

const runningEFI = "/sys/firmware/efi"

// Open implements Machine.
func (Booted) Open(ctx context.Context, access Access) (p *Parts, err error) {
	o := &opening{access: access}
	defer o.closeOnError(&err)
	boot, err := deployment.Booted()
	if err != nil {
		return o.openOldSystem(ctx, err)
	}
	bootID, err := live.BootID()
	if err != nil {
		return nil, err
	}
	if p, err = o.openNode(ctx); err != nil {
		return nil, err
	}
	p.Booted, p.BootID = boot.ID, bootID
	return p, nil
}

// openNode opens as much of a running node as the access needs, and this user may.
func (o *opening) openNode(ctx context.Context) (*Parts, error) {
	privileged := o.access > ReadUnlessBusy || o.access == ReadUnlessBusy && os.Geteuid() == 0
	switch isAdopted := live.Adopted(); {
	case isAdopted && privileged:
		return o.openAdoptedNode(ctx)
	case isAdopted:
		return o.runningParts(adopted.RecordsOnly(live.Boot)), nil
	case privileged:
		return o.openInstalledNode(ctx)
	}
	return o.runningParts(installed.RecordsOnly(live.Boot, runningEFI)), nil
}

// runningParts adds the data that init has mounted, and this machine's hardware.
func (o *opening) runningParts(l layout.Parts) *Parts {
	l.Data = runningData{}
	p := o.parts(l)
	p.Hardware = o.runningHardware
	return p
}

func (o *opening) openInstalledNode(ctx context.Context) (*Parts, error) {
	if err := o.openOwn(ctx); err != nil {
		return nil, err
	}
	options := installed.Options{EFI: runningEFI}
	// Early boot mounts it, unless somebody went around that with init=/bin/sh.
	if live.Mounted(live.Boot) {
		options.Records = live.Boot
	}
	p, _, err := o.installedParts(ctx, options)
	if err != nil {
		return nil, err
	}
	l := &p.Layout
	l.Data, l.Repair.Data, l.Repair.Checks = runningData{l.Data}, runningDataRepair{l.Repair.Data}, append(l.Repair.Checks, o.checkClones)
	p.Hardware = o.runningHardware
	return p, nil
}

func (o *opening) checkClones() []api.Finding {
	return []api.Finding{finding.Of(finding.Clone, CheckClones(o.disk), "no clone of the disk is attached", "detach the clone, and reboot")}
}

func (o *opening) openOwn(ctx context.Context) error {
	if err := o.lockRunning(ctx); err != nil {
		return err
	}
	path, err := partition.Booted()
	if err != nil {
		return err
	}
	if err := o.open(path, partition.Online); err != nil {
		return err
	}
	if o.access.Writes() {
		if err := CheckClones(o.disk); err != nil {
			return err
		}
	}
	return o.disk.Installed()
}

func (o *opening) lockRunning(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errNeedsRoot
	}
	if err := lock.Create(live.Lock); err != nil {
		return err
	}
	return o.lock(ctx, live.Lock)
}

// CheckClones fails while a copy of the disk is attached.
func CheckClones(disk *partition.Disk) error {
	if clones := disk.Clones(); len(clones) > 0 {
		return fault.Failed.Errorf(reason.CloneAttached,
			"%s is a clone of the booted disk, so either may boot next, and nothing is written: detach one of them", strings.Join(clones, ", "))
	}
	return nil
}

func (o *opening) runningHardware() Hardware {
	h := Hardware{Arch: runtime.GOARCH, MaxVariant: platform.Host().Variant}
	if o.disk != nil {
		h.Drivers = o.disk.Drivers()
	}
	return h
}
