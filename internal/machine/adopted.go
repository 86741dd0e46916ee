package machine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/bootorder"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// adoptedDisk is the filesystems of an adopted machine.
type adoptedDisk struct {
	*openDisk
	machine *adopted.Machine
	// node is set if a deployment runs.
	node *bootedDisk
}

// fillAdopted completes the parts, and closes the machine with them.
func (o *openDisk) fillAdopted(p *Parts, open *adopted.Open, node *bootedDisk) (err error) {
	m := &open.Machine
	o.closers = append(o.closers, open.Close)
	p.Disk, p.Boot, p.Order, p.Adoption = &adoptedDisk{o, m, node}, m.Records(), m.Order(), m
	if p.Lock = o.held; o.held != nil {
		p.Store = m.Store()
	}
	switch {
	case m.Undone && o.access.Writes() && o.access != Undo:
		return fault.Later.Errorf(reason.RebootFirst, "the adoption is undone: reboot into the old system, and if /%s is still there, run osupgrade adopt --undo", adopted.Ours)
	case o.access == Repair:
		p.Repairs, err = m.MendEntries()
	}
	return err
}

func (a *adoptedDisk) Data() (persist.Dir, error) {
	if a.node != nil {
		return a.node.Data()
	}
	if a.access.Writes() {
		return a.machine.Data(), os.MkdirAll(string(a.machine.Data()), 0o700)
	}
	return a.machine.Data(), nil
}

func (*adoptedDisk) MendData(context.Context, DataRepair) error {
	return fault.Usage.Errorf(reason.Adopted, "an adopted machine keeps its data on its own root filesystem: check that with fsck, from a rescue system")
}

func (a *adoptedDisk) Hardware() Hardware { return HardwareOf(a.machine) }

// HardwareOf is what an image has to suit on an adopted machine.
func HardwareOf(m *adopted.Machine) Hardware {
	h := Hardware{Arch: m.Arch, Filesystems: m.Filesystems()}
	if root, err := volume.At(m.RootDir); err == nil && m.EFI != "" {
		h.MaxVariant, h.Drivers, h.Programs = platform.Host().Variant, root.Drivers(), root.Programs
	}
	return h
}

func (*adoptedDisk) Findings() []api.Finding { return nil }

// openAdoptedNode is Booted.Open where early boot has found an adopted machine.
func (b *bootedDisk) openAdoptedNode(ctx context.Context, p *Parts, privileged bool) error {
	if !privileged {
		p.Order = bootorder.Hook(bootorder.Machine{Counter: live.Boot})
		return nil
	}
	if err := b.lockRunning(ctx); err != nil {
		return err
	}
	open, err := adopted.Running(live.MachineRoot)
	if err != nil {
		return fault.Failed.Errorf(reason.BootUnusable, "this machine's own filesystems cannot be opened: %w", err)
	}
	return b.fillAdopted(p, open, b)
}

// openOldSystem is Booted.Open where osupgrade did not boot the machine. It fails with notBooted
// unless that is adopted. Only an undo may write.
func (b *bootedDisk) openOldSystem(ctx context.Context, notBooted error) (*Parts, error) {
	undoes := b.access == Undo || b.access == PlanUndo
	if undoes {
		if err := adopted.CheckHost(); err != nil {
			return nil, err
		}
	}
	switch r, err := adopted.Load("/"); {
	case errors.Is(err, fs.ErrNotExist) && undoes:
		return &Parts{Disk: b}, b.removeLeftovers(ctx, "/")
	case errors.Is(err, fs.ErrNotExist), err == nil && r.Finished:
		return nil, notBooted
	case err != nil:
		return nil, err
	case !undoes && r.Undone:
		return nil, fault.Usage.Errorf(reason.NotANode, "the adoption of this machine is undone, but not all removed: run osupgrade adopt --undo")
	case !undoes && b.access.Writes():
		return nil, fault.Usage.Errorf(reason.NotANode, "this is the machine's old system, on which only status, history, doctor, verify and adopt work")
	}
	if err := b.lockRunning(ctx); err != nil {
		return nil, err
	}
	open, err := adopted.Running("/")
	if err != nil {
		return nil, err
	}
	return b.partsOfOldSystem(open)
}

// removeLeftovers is all that an undo has to do where no adoption is recorded.
func (b *bootedDisk) removeLeftovers(ctx context.Context, root string) error {
	if !b.access.Writes() {
		return nil
	}
	if err := b.lockRunning(ctx); err != nil {
		return err
	}
	return adopted.RemoveStump(root)
}

func (b *bootedDisk) partsOfOldSystem(open *adopted.Open) (p *Parts, err error) {
	p = &Parts{Booted: store.OldID}
	p.BootID, err = live.BootID()
	return p, errors.Join(err, b.fillAdopted(p, open, nil))
}

// OldSystem is the running system while it is being adopted. To open it is to begin that.
type OldSystem struct {
	Survey *adopted.Survey
}

func (OldSystem) String() string { return Booted{}.String() }

// Open implements Machine.
func (o OldSystem) Open(ctx context.Context, access Access) (_ *Parts, err error) {
	b := &bootedDisk{openDisk{access: access}}
	defer b.closeOnError(&err)
	if err := b.lockRunning(ctx); err != nil {
		return nil, err
	}
	if err := o.Survey.Begin(time.Now().UTC().Truncate(time.Second)); err != nil {
		return nil, err
	}
	return b.partsOfOldSystem(&adopted.Open{Machine: o.Survey.Machine})
}

// openAdopted is Offline.Open for a disk that osupgrade did not make. It fails with fs.ErrNotExist if that is not adopted either.
func (path Offline) openAdopted(ctx context.Context, access Access) (_ *Parts, err error) {
	o, mode, p := &openDisk{access: access}, volume.Look, &Parts{}
	defer o.closeOnError(&err)
	if access.Writes() {
		mode = volume.Write
	}
	if err := o.lock(ctx, string(path)); err != nil {
		return nil, err
	}
	open, err := adopted.OnDisk(string(path), mode)
	if err != nil {
		return nil, err
	}
	return p, o.fillAdopted(p, open, nil)
}
