package flow

import (
	"context"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Verify reads every file of deployment id, or for zero of all.
func (n *Node) Verify(ctx context.Context, id int) ([]api.Verdict, error) {
	return with(ctx, n, machine.Read, func(s *session) (verdicts []api.Verdict, err error) {
		deployments := s.Deployments
		if id != 0 {
			d, err := s.Get(id)
			if err != nil {
				return nil, err
			}
			deployments = []*state.Deployment{d}
		}
		for _, d := range deployments {
			if !d.Old() {
				verdicts = append(verdicts, verify(ctx, s, d))
			} else if id != 0 {
				return nil, errNoImage(d)
			}
		}
		return verdicts, context.Cause(ctx)
	})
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
