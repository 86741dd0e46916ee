package flow

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// writer turns a candidate into a deployment.
type writer struct {
	candidate    *candidate
	fetch        fetching
	checks       []treeCheck
	preparations []preparation
	report       *stagingReport
}

// preparation readies the tree at root, or the node, for a deployment. It runs after the tree has passed
// its checks, and before it is sealed. If it fails, the tree is removed.
type preparation func(ctx context.Context, root string) error

// written is a new deployment, and what writing it has cost.
type written struct {
	deployment *state.Deployment
	bytes      *api.Bytes
}

// write adds a complete, verified deployment to the session's store. If it fails, it leaves nothing behind.
func (w writer) write(ctx context.Context, s *session, data persist.Dir) (written, error) {
	info := &w.candidate.info
	last, err := aside.On(data).LastID()
	if err != nil {
		return written{}, err
	}
	info.ID = max(s.LastID, last) + 1
	copyOf, parent := "", s.Find(info.Parent)
	if parent != nil && parent.Condition == state.Whole && !w.fetch.reinstall {
		copyOf = parent.Place
	}
	var draft layout.Draft
	err = s.withoutReaders(ctx, func() (err error) {
		draft, err = s.store.Create(ctx, info.ID, copyOf, state.Places(s.Deployments))
		return err
	})
	if err != nil {
		return written{}, explainFull(s.space, err)
	}
	// Files that are kept unread were last verified when the parent's were.
	verified, trustParent := now(), !w.fetch.reinstall && isIntact(s, parent)
	if trustParent {
		verified = parent.Proof.Time
	}
	// The checks read some of those files, and may find decay that the parent's stamp has not shown.
	filled, err := w.fill(ctx, s, draft, trustParent)
	if trustParent && errors.Is(err, syscall.EIO) {
		verified = now()
		filled, err = w.fill(ctx, s, draft, false)
	}
	if err == nil {
		w.report.enter(api.StepFlushing)
		err = draft.Commit(func() error { return s.loader.Seal(draft.Root, info.Entry(draft.RootArgs)) })
	}
	if err != nil {
		return written{}, errors.Join(explainFull(s.space, err), s.store.Remove(ctx, draft.Place))
	}
	s.Now = now()
	d := s.Add(*info, draft.Place)
	d.Summary = filled.summary
	if stamp := s.store.Stamp(draft.Place); stamp != "" {
		d.Proof = &state.Proof{Stamp: stamp, Time: verified}
	}
	return written{d, filled.bytes}, nil
}

// filling is what a draft has cost, and a summary of how it differs from its parent.
type filling struct {
	bytes   *api.Bytes
	summary string
}

// fill extracts the image, checks what was written, prepares it, adds our own files, and labels them all.
func (w writer) fill(ctx context.Context, s *session, draft layout.Draft, trustParent bool) (f filling, err error) {
	c := w.candidate
	parent := s.Find(c.info.Parent)
	parentRoot := s.rootOf(parent)
	o := w.fetch.options(c, localTrees(s, c.info.Parent, nil))
	o.Index = filepath.Join(draft.Root, deployment.Index)
	// A reinstall must not share the extents that it is meant to replace.
	o.Clone = draft.Clones && !w.fetch.reinstall
	o.Reconcile = o.Clone
	o.Intact = trustParent && len(o.Local) > 0 && o.Local[0].Root == parentRoot
	w.report.enter(api.StepWriting)
	stats, err := c.image.Extract(ctx, draft.Root, o)
	if err != nil {
		return f, err
	}
	f.bytes = bytesOf(stats)

	w.report.enter(api.StepFinishing)
	system, err := checkWritten(c, draft.Root, w.checks)
	if err != nil {
		return f, err
	}
	// The summary is made in the background, since the remaining steps use only one core.
	summary := summarize(s, c, draft.Root)
	defer func() { f.summary = summary() }()
	for _, prepare := range w.preparations {
		if err := prepare(ctx, draft.Root); err != nil {
			return f, err
		}
	}
	parts := c.parts(system)
	parts.Binary, parts.Pool, parts.HealthTimeout = c.binary, draft.Pool, c.settings.Health.Timeout
	if o.Clone {
		parts.Parent = parentRoot
	}
	c.info.Created = now()
	if err := deployment.Finish(draft.Root, c.info, parts); err != nil {
		return f, err
	}
	return f, labelDraft(ctx, draft, c.policy, parent)
}

// labelDraft gives the draft the SELinux labels of its policy. With no policy, a snapshot must lose its parent's labels.
func labelDraft(ctx context.Context, draft layout.Draft, policy *selinux.Policy, parent *state.Deployment) error {
	if policy != nil {
		return deployment.Label(ctx, draft.Root, policy)
	}
	if draft.Clones && parent != nil && (parent.Info.Labelled || selinux.HasLabel(draft.Root)) {
		return selinux.ClearTree(ctx, draft.Root)
	}
	return nil
}

// explainFull turns a bare ENOSPC into the store's own message, which says what to do.
func explainFull(space layout.Space, err error) error {
	if !errors.Is(err, syscall.ENOSPC) || fault.Has(err, reason.NoSpace) {
		return err
	}
	return space.Full(fmt.Errorf("it filled up, with nothing armed (%w)", syscall.ENOSPC))
}
