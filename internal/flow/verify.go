package flow

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Verify reads every file of deployment id, or for zero of all. It records damage,
// so that the next upgrade does not build on it.
func (n *Node) Verify(ctx context.Context, id int) ([]api.Verdict, error) {
	var recordErr error
	verdicts, err := with(ctx, n, machine.Read, func(s *session) ([]api.Verdict, error) {
		verdicts, err := verifyAll(ctx, s, id)
		if err == nil {
			recordErr = recordDamage(s, verdicts)
		}
		return verdicts, err
	})
	// A reader has an offline disk mounted read-only.
	if errors.Is(recordErr, syscall.EROFS) {
		recordErr = do(ctx, n, machine.WriteOrder, func(s *session) error { return recordDamage(s, verdicts) })
	}
	warn("the next upgrade may inherit the damage, so give it --reinstall; the finding could not be recorded", recordErr)
	return verdicts, err
}

func verifyAll(ctx context.Context, s *session, id int) (verdicts []api.Verdict, err error) {
	deployments := s.Deployments
	if id != 0 {
		d, err := s.GetDeployment(id)
		if err != nil {
			return nil, err
		}
		deployments = []*state.Deployment{d}
	}
	for _, d := range deployments {
		verdicts = append(verdicts, verify(ctx, s, d))
	}
	return verdicts, context.Cause(ctx)
}

func recordDamage(s *session, verdicts []api.Verdict) error {
	var damaged []int
	for _, v := range verdicts {
		if !v.OK {
			damaged = append(damaged, v.ID)
		}
	}
	// Another run may have begun a snapshot while the files were read.
	s.Now = now()
	damage, matters := s.WithDamage(s.boot.Damage(), damaged)
	if !matters {
		return nil
	}
	return s.boot.SaveDamage(damage)
}

func verify(ctx context.Context, s *session, d *state.Deployment) api.Verdict {
	v := api.Verdict{ID: d.Info.ID, Version: d.Info.Version, Error: d.Damage, Differences: []api.Difference{}}
	var differences []fileindex.Difference
	root, err := s.store.Root(d.Place)
	if err == nil {
		differences, err = fileindex.Verify(ctx, filepath.Join(root, deployment.Index), root, deployment.Unindexed...)
	}
	if err != nil {
		v.Error = err.Error()
	}
	for _, found := range differences {
		v.Differences = append(v.Differences, api.Difference{Path: found.Path, Kind: string(found.Kind), Detail: found.Detail})
	}
	v.OK = v.Error == "" && len(differences) == 0
	return v
}
