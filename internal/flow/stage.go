package flow

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// stage is the order that keeps a node safe: check what can be checked, take a place
// out of the boot order, fill it, and only then record it as a deployment.
func (p *pull) stage(ctx context.Context) (written, error) {
	s, c := p.session, p.candidate
	report, endReport := beginReport(ctx, s.node, c)
	defer endReport()
	p.report = report

	if err := p.preflight(ctx); err != nil {
		return written{}, err
	}
	if err := p.makeRoom(ctx, p.displaced); err != nil {
		return written{}, err
	}
	if err := p.keepReserve(ctx); err != nil {
		return written{}, err
	}
	staged, err := p.write(ctx)
	// If deployments share their space, remove them one at a time, and only as many as needed.
	for errors.Is(err, syscall.ENOSPC) && len(s.Expendable()) > 0 {
		if err := p.makeRoom(ctx, s.Expendable()[:1]); err != nil {
			return written{}, err
		}
		staged, err = p.write(ctx)
	}
	// If GRUB has skipped a damaged deployment, the node's latest /etc is that one's, and not the parent's.
	if err == nil && p.current.inUse != c.info.Parent {
		err = ensureEtc(s, staged.deployment, p.current.inUse)
	}
	if err != nil {
		return written{}, err
	}
	// A command prints this as its result. The agent and the job have only the log.
	if b := staged.bytes; p.request.Trigger.automatic() {
		logrus.Infof("staged %s from %s (%s): fetched %s, reused %s, wrote %s",
			staged.deployment, c.info.Image, c.info.Digest, text.Bytes(b.Fetched), text.Bytes(b.Reused), text.Bytes(b.Written))
	}
	s.Stage(staged.deployment)
	return staged, inOrder(s.saveOrder, s.saveRecords, func() error { return os.RemoveAll(p.current.data.Spool()) })
}

// makeRoom removes deployments. One that has not failed is removed only once
// the image is known to pass every check, and to fit.
func (p *pull) makeRoom(ctx context.Context, deployments []*state.Deployment) error {
	if worthKeeping(&p.session.State, deployments) {
		if err := p.examineOnce(ctx); err != nil {
			return err
		}
	}
	if len(deployments) > 0 {
		p.report.enter(api.StepRemoving)
	}
	return remove(ctx, p.session, deployments...)
}

// worthKeeping reports whether any of the deployments has not failed.
func worthKeeping(s *state.State, deployments []*state.Deployment) bool {
	return slices.ContainsFunc(deployments, func(d *state.Deployment) bool { return s.Phase(d) != state.Failed })
}

// keepReserve matters if the node's data shares its filesystem with the store. It makes
// room before the image is written, so that the node's own writes never find the disk full.
func (p *pull) keepReserve(ctx context.Context) error {
	s := p.session
	if !s.space.Limits().SharesSpace {
		return nil
	}
	if err := p.examineOnce(ctx); err != nil {
		return err
	}
	for {
		err := s.space.Fit(p.files, state.Places(s.Deployments))
		if err == nil || len(s.Expendable()) == 0 {
			return err
		}
		if err := p.makeRoom(ctx, s.Expendable()[:1]); err != nil {
			return err
		}
	}
}
