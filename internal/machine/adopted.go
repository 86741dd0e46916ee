package machine

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

// adoptedParts opens the layout of an adopted machine, whose filesystems are closed with the parts.
func (o *opening) adoptedParts(open *adopted.Open) (p *Parts, err error) {
	m := &open.Layout
	o.closers = append(o.closers, open.Close)
	p = o.parts(m.Parts(o.access.Writes()))
	p.Adoption, p.Hardware = m, func() Hardware { return HardwareOf(m) }
	switch {
	case m.Undone && o.access.Writes() && o.access != Undo:
		return nil, fault.Later.Errorf(reason.RebootFirst, "the adoption is undone: reboot into the old system, and if /%s is still there, run osupgrade adopt --undo", adopted.Ours)
	case o.access == Repair:
		p.Repairs, err = m.MendEntries()
	}
	return p, err
}

// HardwareOf is what an image has to suit on an adopted machine.
func HardwareOf(m *adopted.Layout) Hardware {
	h := Hardware{Arch: m.Arch, Filesystems: m.Filesystems()}
	if root, err := volume.At(m.RootDir); err == nil && m.EFI != "" {
		h.MaxVariant, h.Drivers, h.Programs = platform.Host().Variant, root.Drivers(), root.Programs
		for _, early := range m.EarlyVolumes() {
			h.Drivers, h.Programs = withNew(h.Drivers, early.Drivers()), withNew(h.Programs, early.Programs)
		}
	}
	return h
}

func withNew[T comparable](list, more []T) []T {
	return append(list, slices.DeleteFunc(more, func(item T) bool { return slices.Contains(list, item) })...)
}

// openAdoptedNode is for an adopted machine that runs a deployment.
func (o *opening) openAdoptedNode(ctx context.Context) (*Parts, error) {
	if err := o.lockRunning(ctx); err != nil {
		return nil, err
	}
	open, err := adopted.Running(live.MachineRoot)
	if err != nil {
		return nil, fault.Failed.Errorf(reason.BootUnusable, "this machine's own filesystems cannot be opened: %w", err)
	}
	p, err := o.adoptedParts(open)
	if err != nil {
		return nil, err
	}
	p.Layout.Data = runningData{}
	return p, nil
}

// openOldSystem is Booted.Open where osupgrade did not boot the machine. It fails with notBooted
// unless that is adopted. Only an undo may write.
func (o *opening) openOldSystem(ctx context.Context, notBooted error) (*Parts, error) {
	undoes := o.access == Undo || o.access == PlanUndo
	if undoes {
		if err := adopted.CheckHost(); err != nil {
			return nil, err
		}
	}
	switch r, err := adopted.Load("/"); {
	case errors.Is(err, fs.ErrNotExist) && undoes:
		return o.parts(layout.Parts{}), o.removeLeftovers(ctx, "/")
	case errors.Is(err, fs.ErrNotExist), err == nil && r.Finished:
		return nil, notBooted
	case err != nil:
		return nil, err
	case !undoes && r.Undone:
		return nil, fault.Usage.Errorf(reason.NotANode, "the adoption of this machine is undone, but not all removed: run osupgrade adopt --undo")
	case !undoes && o.access.Writes():
		return nil, fault.Usage.Errorf(reason.NotANode, "this is the machine's old system, on which only status, history, doctor, verify and adopt work")
	}
	if err := o.lockRunning(ctx); err != nil {
		return nil, err
	}
	open, err := adopted.Running("/")
	if err != nil {
		return nil, err
	}
	return o.partsOfOldSystem(open)
}

// removeLeftovers is all that an undo has to do where no adoption is recorded.
func (o *opening) removeLeftovers(ctx context.Context, root string) error {
	if !o.access.Writes() {
		return nil
	}
	if err := o.lockRunning(ctx); err != nil {
		return err
	}
	return adopted.RemovePartial(root)
}

func (o *opening) partsOfOldSystem(open *adopted.Open) (*Parts, error) {
	p, err := o.adoptedParts(open)
	if err != nil {
		return nil, err
	}
	p.Booted = state.OldID
	p.BootID, err = live.BootID()
	return p, err
}

// Adopting is the running system while it is being adopted. To open it is to begin that.
type Adopting struct {
	Survey *adopted.Survey
}

func (Adopting) String() string { return Booted{}.String() }

// Open implements Machine.
func (a Adopting) Open(ctx context.Context, access Access) (_ *Parts, err error) {
	o := &opening{access: access}
	defer o.closeOnError(&err)
	if err := o.lockRunning(ctx); err != nil {
		return nil, err
	}
	if err := a.Survey.Begin(time.Now().UTC().Truncate(time.Second)); err != nil {
		return nil, err
	}
	return o.partsOfOldSystem(&adopted.Open{Layout: a.Survey.Layout})
}

// openAdopted is Offline.Open for a disk that osupgrade did not make. It fails with fs.ErrNotExist if that is not adopted either.
func (path Offline) openAdopted(ctx context.Context, access Access) (_ *Parts, err error) {
	o, mode := &opening{access: access}, volume.Look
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
	return o.adoptedParts(open)
}
