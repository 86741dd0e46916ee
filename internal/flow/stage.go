package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// stage is the order that keeps a node safe: judge what can be judged, take a
// place out of the boot order, fill it, and only then let it count.
func (p *pull) stage(ctx context.Context) (*state.Deployment, error) {
	endReport := p.beginReport(ctx)
	defer endReport()
	if err := p.preflight(ctx); err != nil {
		return nil, err
	}
	if err := p.makeRoom(ctx, p.displaced); err != nil {
		return nil, err
	}
	if err := p.keepReserve(ctx); err != nil {
		return nil, err
	}
	d, err := p.write(ctx)
	// Where deployments share their space, give up no more of them than it takes.
	for errors.Is(err, syscall.ENOSPC) && len(p.Expendable()) > 0 {
		if err := p.makeRoom(ctx, p.Expendable()[:1]); err != nil {
			return nil, err
		}
		d, err = p.write(ctx)
	}
	// GRUB passes over a damaged deployment, but the node's /etc is still that one's.
	if err == nil && p.inUse != d.Info.Parent {
		err = ensureEtc(p.session, d, p.inUse)
	}
	if err != nil {
		return nil, err
	}
	// A command prints this as its result. The agent and the job have only the log.
	if b := p.bytes; p.Trigger.automatic() {
		logrus.Infof("staged %s from %s (%s): fetched %s, reused %s, wrote %s", d, p.info.Image, p.info.Digest, text.Bytes(b.Fetched), text.Bytes(b.Reused), text.Bytes(b.Written))
	}
	p.Stage(d)
	return d, inOrder(p.saveOrder, p.saveRecords, p.dropSpool)
}

func (p *pull) dropSpool() error { return os.RemoveAll(p.data.Spool()) }

// makeRoom removes deployments. One that has not failed goes only once the
// image is known to be accepted, and to fit.
func (p *pull) makeRoom(ctx context.Context, deployments []*state.Deployment) error {
	if p.worthKeeping(deployments) {
		if err := p.examineOnce(ctx); err != nil {
			return err
		}
	}
	if len(deployments) > 0 {
		p.report.enter(api.StepRemoving)
	}
	return remove(ctx, p.session, deployments...)
}

func (p *pull) examineOnce(ctx context.Context) error {
	if p.examined {
		return nil
	}
	p.report.enter(api.StepReading)
	return p.examine(ctx)
}

// keepReserve measures first where the node's data shares the store's space, so that no write finds it full.
func (p *pull) keepReserve(ctx context.Context) error {
	if !p.store.SharesSpace() {
		return nil
	}
	if err := p.examineOnce(ctx); err != nil {
		return err
	}
	for {
		err := p.space.Fit(p.files, state.Places(p.Deployments))
		if err == nil || len(p.Expendable()) == 0 {
			return err
		}
		if err := p.makeRoom(ctx, p.Expendable()[:1]); err != nil {
			return err
		}
	}
}

// write makes a complete, verified deployment, or leaves nothing.
func (p *pull) write(ctx context.Context) (*state.Deployment, error) {
	last, err := aside.On(p.data).LastID()
	if err != nil {
		return nil, err
	}
	p.info.ID = max(p.LastID, last) + 1
	from, parent := "", p.Find(p.info.Parent)
	if parent != nil && parent.Condition == state.Whole && !p.Reinstall {
		from = parent.Place
	}
	var draft store.Draft
	err = p.withoutReaders(ctx, func() (err error) {
		draft, err = p.store.Create(ctx, p.info.ID, from, state.Places(p.Deployments))
		return err
	})
	if err != nil {
		return nil, p.explainFull(err)
	}
	proved, intact := now(), p.parentIsIntact()
	if intact {
		proved = parent.Proof.Time
	}
	// Judging reads some of the shared files, and may meet decay that the stamp has not shown.
	if err = p.fill(ctx, draft, intact); intact && errors.Is(err, syscall.EIO) {
		proved, err = now(), p.fill(ctx, draft, false)
	}
	if err == nil {
		p.report.enter(api.StepFlushing)
		err = p.store.Commit(draft.Place, func() error { return p.bootOrder.Seal(draft.Root, p.info.Entry(p.store.RootArgs(draft.Place))) })
	}
	if err != nil {
		return nil, errors.Join(p.explainFull(err), p.store.Remove(ctx, draft.Place))
	}
	p.Now = now()
	d := p.Add(p.info, draft.Place)
	d.Summary = p.summary
	if stamp := p.store.Stamp(draft.Place); stamp != "" {
		d.Proof = &state.Proof{Stamp: stamp, Time: proved}
	}
	return d, nil
}

// fill extracts the image, judges what was written, adds our own files, and labels them all.
func (p *pull) fill(ctx context.Context, draft store.Draft, intact bool) error {
	o := p.options()
	o.Index = filepath.Join(draft.Root, deployment.Index)
	// A reinstall must not share the extents that it is meant to replace.
	o.Clone = draft.Clones && !p.Reinstall
	o.Reconcile = o.Clone
	parent := p.rootOf(p.Find(p.info.Parent))
	o.Intact = intact && len(o.Local) > 0 && o.Local[0].Root == parent
	p.report.enter(api.StepWriting)
	stats, err := p.image.Extract(ctx, draft.Root, o)
	if err != nil {
		return err
	}
	p.bytes = bytesOf(stats)
	p.report.enter(api.StepFinishing)
	system, err := p.image.Judge(draft.Root)
	if err != nil {
		return err
	}
	etc, err := footprint.Read(filepath.Join(draft.Root, "etc"))
	if err != nil {
		return err
	}
	if err := p.checkTree(system, os.DirFS(draft.Root), etc.CopyOf(".")); err != nil {
		return err
	}
	// The other core has nothing to do from here on.
	summary := summarize(p.session, p.candidate, draft.Root)
	defer func() { p.summary = summary() }()
	if err := p.giveNodeIDs(ctx, draft.Root); err != nil {
		return err
	}
	parts := deployment.Parts{
		Manifest: p.image.Manifest(), Config: p.image.Config(), Kernel: system.Kernel.Path, Initramfs: system.Kernel.Initramfs, Binary: p.binary,
		Pool: draft.Pool, HealthTimeout: p.settings.Health.Timeout,
	}
	if o.Clone {
		parts.Parent = parent
	}
	p.info.Created = now()
	if err := deployment.Finish(draft.Root, p.info, parts); err != nil {
		return err
	}
	return p.label(ctx, draft)
}

func (p *pull) explainFull(err error) error {
	if !errors.Is(err, syscall.ENOSPC) || fault.Has(err, reason.NoSpace) {
		return err
	}
	return p.space.Full(fmt.Errorf("it filled up, with nothing armed (%w)", syscall.ENOSPC))
}

// ensureEtc does what a deployment's first boot would: it makes its /etc from
// that of the deployment from.
func ensureEtc(s *session, d *state.Deployment, from int) error {
	data, err := s.disk.Data()
	if err != nil || data.HasEtc(d.Info.ID) {
		return err
	}
	root, err := s.store.Root(d.Place)
	if err != nil {
		return err
	}
	changes, err := etcdir.On(data).Ensure(d.Info.ID, from, filepath.Join(root, "etc"), s.boot)
	if err != nil {
		return err
	}
	// That boot merges the shared directories. What it will hold back there is only counted now.
	var inShared []api.Change
	shared, err := openShared(s, data, d.Info, root)
	if err == nil {
		inShared, err = shared.Compare()
	}
	warn("what the shared directories will hold back is not counted", err)
	d.NoteHeldBack(slices.Concat(changes, inShared))
	return nil
}
