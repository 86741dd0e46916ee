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
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Booted is the running system. It opens only if osupgrade booted it, or has adopted the machine.
type Booted struct{}

// BootedRecords is where the agent and the job keep small files of their own.
var BootedRecords = persist.Boot(live.Boot).Records()

type bootedDisk struct{ openDisk }

func (Booted) String() string { return "this machine" }

// Open implements Machine.
func (Booted) Open(ctx context.Context, access Access) (_ *Parts, err error) {
	b := &bootedDisk{openDisk{access: access, efi: "/sys/firmware/efi"}}
	defer b.closeOnError(&err)
	boot, err := deployment.Booted()
	if err != nil {
		return b.openOldSystem(ctx, err)
	}
	p := &Parts{Booted: boot.ID, Boot: live.Boot, Disk: b}
	if p.BootID, err = live.BootID(); err != nil {
		return nil, err
	}
	privileged := access > ReadUnlessBusy || access == ReadUnlessBusy && os.Geteuid() == 0
	if live.Adopted() {
		return p, b.openAdoptedNode(ctx, p, privileged)
	}
	if privileged {
		if err := b.openOwn(ctx); err != nil {
			return nil, err
		}
		// Early boot mounts it, unless somebody went around that with init=/bin/sh.
		if !live.Mounted(live.Boot) {
			p.Boot = ""
		}
	}
	return p, b.fill(ctx, p)
}

func (b *bootedDisk) openOwn(ctx context.Context) error {
	if err := b.lockRunning(ctx); err != nil {
		return err
	}
	path, err := partition.Booted()
	if err != nil {
		return err
	}
	if err := b.open(path, partition.Online); err != nil {
		return err
	}
	if b.access.Writes() {
		if err := CheckClones(b.disk); err != nil {
			return err
		}
	}
	return b.disk.Installed()
}

func (b *bootedDisk) lockRunning(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errNeedsRoot
	}
	if err := lock.Create(live.Lock); err != nil {
		return err
	}
	return b.lock(ctx, live.Lock)
}

// CheckClones fails while a copy of the disk is attached.
func CheckClones(disk *partition.Disk) error {
	if clones := disk.Clones(); len(clones) > 0 {
		return fault.Failed.Errorf(reason.CloneAttached,
			"%s is a clone of the booted disk, so either may boot next, and nothing is written: detach one of them", strings.Join(clones, ", "))
	}
	return nil
}

func (b *bootedDisk) Data() (persist.Dir, error) {
	if live.Mounted(live.Data) {
		return live.Data, nil
	}
	if why := live.ReadFacts().Degraded; why != "" {
		return "", fault.Failed.Errorf(reason.DataUnusable, "this boot runs without the data partition (%s): run osupgrade doctor", why)
	}
	return b.openDisk.Data()
}

func (b *bootedDisk) MendData(ctx context.Context, how DataRepair) error {
	if live.Mounted(live.Data) {
		return fault.Failed.Errorf(reason.DiskInUse, "the data partition is mounted: a reboot checks it, or use --disk from a rescue system")
	}
	return b.openDisk.MendData(ctx, how)
}

func (b *bootedDisk) Hardware() Hardware {
	h := Hardware{Arch: runtime.GOARCH, MaxVariant: platform.Host().Variant}
	if b.disk != nil {
		h.Drivers = b.disk.Drivers()
	}
	return h
}

func (b *bootedDisk) Findings() []api.Finding {
	return append(b.openDisk.Findings(), finding.Of(finding.Clone, CheckClones(b.disk), "no clone of the disk is attached", "detach the clone, and reboot"))
}
