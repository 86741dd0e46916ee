package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// stage is the order that keeps a node safe: judge what can be judged, take a
// place out of the boot order, fill it, and only then let it count.
func (p *pull) stage(ctx context.Context) (*state.Deployment, error) {
	if err := p.mountData(); err != nil {
		return nil, err
	}
	if err := p.preflight(ctx); err != nil {
		return nil, err
	}
	if err := p.giveUp(ctx, p.displaced()); err != nil {
		return nil, err
	}
	d, err := p.write(ctx)
	// A pool makes room by itself, and gives up no more than it has to.
	for errors.Is(err, syscall.ENOSPC) && len(p.Expendable()) > 0 {
		if err := p.giveUp(ctx, p.Expendable()[:1]); err != nil {
			return nil, err
		}
		d, err = p.write(ctx)
	}
	if err != nil {
		return nil, err
	}
	// GRUB passes over a damaged deployment, but the node's /etc is still that one's.
	if p.inUse != d.Info.Parent {
		if err := p.ensureEtc(d, p.inUse); err != nil {
			return nil, err
		}
	}
	// Only one deployment is ever pending.
	p.Disarm()
	p.Rollback = nil
	p.Log(d.Info, state.Event{Event: "staged"})
	if err := p.saveOrder(); err != nil {
		return nil, err
	}
	if err := p.saveRecords(); err != nil {
		return nil, err
	}
	return d, os.RemoveAll(p.data.Spool())
}

// displaced lists the deployments that must go before another fits.
func (h *hold) displaced() []*state.Deployment {
	room, _ := h.store.Room()
	expendable := h.Expendable()
	return expendable[:min(len(expendable), max(0, len(h.Deployments)+1-room))]
}

func (h *hold) indispensable() []*state.Deployment {
	return slices.DeleteFunc(slices.Clone(h.Deployments), func(d *state.Deployment) bool { return slices.Contains(h.Expendable(), d) })
}

// giveUp removes deployments for the image's sake. A usable one goes only once
// the image is known to be accepted, and to fit.
func (p *pull) giveUp(ctx context.Context, deployments []*state.Deployment) error {
	if !p.examined && slices.ContainsFunc(deployments, func(d *state.Deployment) bool { return p.Phase(d) != state.Failed }) {
		if err := p.examine(ctx, p.indispensable()); err != nil {
			return err
		}
		p.examined = true
	}
	for _, d := range deployments {
		if err := p.remove(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// lastThatBoots explains why no deployment may make room.
func (h *hold) lastThatBoots() error {
	other := h.Deployments[slices.IndexFunc(h.Deployments, func(d *state.Deployment) bool { return d != h.Current() })]
	remedy := "reboot into it, and upgrade from there"
	if h.Phase(other) != state.Good {
		remedy = fmt.Sprintf("give it a trial with osupgrade repair --boot %d, and upgrade once it is confirmed", other.Info.ID)
	}
	return fmt.Errorf("%w; %s is the last system that may boot, and is not overwritten: %s", damaged(h.Current()), describe(other), remedy)
}

// write makes a complete, verified deployment, or leaves nothing.
func (p *pull) write(ctx context.Context) (_ *state.Deployment, err error) {
	last, err := p.data.LastID()
	if err != nil {
		return nil, err
	}
	p.info.ID = max(p.LastID, last) + 1
	var kept []string
	for _, d := range p.Deployments {
		kept = append(kept, d.Place)
	}
	from := ""
	if parent := p.Find(p.info.Parent); parent != nil && parent.Damage == "" && !p.Reinstall {
		from = parent.Place
	}
	place, root, err := p.store.Create(ctx, p.info.ID, from, kept)
	if err != nil {
		return nil, p.explainFull(err)
	}
	if err = p.fill(ctx, root); err == nil {
		err = p.store.Commit(place, func() error { return bootloader.SealEntry(root, p.info.Entry(p.store.RootArgs(place))) })
	}
	if err != nil {
		return nil, errors.Join(p.explainFull(err), p.store.Remove(ctx, place))
	}
	p.Now = now()
	return p.Add(p.info, place), nil
}

func (p *pull) fill(ctx context.Context, root string) error {
	o := p.options()
	o.Index = filepath.Join(root, deployment.Index)
	// A reinstall must not share the extents that it is meant to replace.
	o.Clone = p.store.Shares() && !p.Reinstall
	o.Reconcile = o.Clone
	stats, err := p.image.Extract(ctx, root, o)
	if err != nil {
		return err
	}
	p.bytes = bytesOf(stats)
	system, err := p.image.Judge(root)
	if err != nil {
		return err
	}
	etc, err := footprint.Read(filepath.Join(root, "etc"))
	if err != nil {
		return err
	}
	if err := p.vet(system, os.DirFS(root), etc.CopyOf(".")); err != nil {
		return err
	}
	parts := deployment.Parts{Manifest: p.image.Manifest(), Config: p.image.Config(), Kernel: system.Kernel.Path, Initramfs: system.Kernel.Initramfs}
	if o.Clone && len(o.Local) > 0 {
		parts.Parent = o.Local[0].Root
	}
	p.info.Created = now()
	return deployment.Finish(root, p.info, parts)
}

func (p *pull) explainFull(err error) error {
	if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return p.tooSmall(fmt.Errorf("it filled up, with nothing armed (%w)", syscall.ENOSPC))
}
