package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/footprint"
	"github.com/osupgrade/osupgrade/internal/state"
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
	displaced := p.displaced()
	if slices.ContainsFunc(displaced, func(d *state.Deployment) bool { return p.Phase(d) != state.Failed }) {
		staying := slices.DeleteFunc(slices.Clone(p.Deployments), func(d *state.Deployment) bool { return slices.Contains(displaced, d) })
		if err := p.examine(ctx, staying); err != nil {
			return nil, err
		}
	}
	for _, d := range displaced {
		if err := p.remove(ctx, d); err != nil {
			return nil, err
		}
	}
	d, err := p.write(ctx)
	if err != nil {
		return nil, err
	}
	// Only one deployment is ever pending.
	p.Disarm()
	p.Rollback = nil
	p.Log(d.Info, state.Event{Event: "staged"})
	return d, errors.Join(p.saveOrder(), p.saveRecords(), os.RemoveAll(p.data.Spool()))
}

// displaced lists the deployments that must go before another fits.
func (h *hold) displaced() []*state.Deployment {
	if room, _ := h.store.Room(); len(h.Deployments) < room {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.Deployments), func(d *state.Deployment) bool { return d == h.Current() })
}

// write makes a complete, verified deployment, or leaves nothing.
func (p *pull) write(ctx context.Context) (_ *state.Deployment, err error) {
	p.info.ID = max(p.LastID, p.data.LastID()) + 1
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
