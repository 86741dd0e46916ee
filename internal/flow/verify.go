package flow

import (
	"context"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// Verdict is how one deployment compares with its index.
type Verdict struct {
	ID      int    `json:"id"`
	Version string `json:"version"`
	OK      bool   `json:"ok"`
	// Error says why it cannot boot, or cannot be compared.
	Error       string                 `json:"error,omitempty"`
	Differences []fileindex.Difference `json:"differences"`
}

// Verify reads every file of deployment id, or for zero of all.
func (n *Node) Verify(ctx context.Context, id int) ([]Verdict, error) {
	return with(ctx, n, study, func(h *hold) (verdicts []Verdict, _ error) {
		if id != 0 && h.Find(id) == nil {
			return nil, noSuchDeployment(id)
		}
		for _, d := range h.Deployments {
			if id != 0 && id != d.Info.ID {
				continue
			}
			differences, err := h.compare(ctx, d)
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			v := Verdict{
				ID: d.Info.ID, Version: d.Info.Version, OK: err == nil && len(differences) == 0,
				Differences: append([]fileindex.Difference{}, differences...),
			}
			if err != nil {
				v.Error = err.Error()
			}
			verdicts = append(verdicts, v)
		}
		return verdicts, nil
	})
}

func (h *hold) compare(ctx context.Context, d *state.Deployment) ([]fileindex.Difference, error) {
	root, err := h.store.Root(d.Place)
	if err != nil {
		return nil, err
	}
	differences, err := fileindex.Verify(ctx, filepath.Join(root, deployment.Index), root, deployment.Unindexed...)
	if err != nil {
		return differences, err
	}
	return differences, bootloader.CheckEntry(root)
}

func noSuchDeployment(id int) error {
	return fault.Usage.Errorf("no-such-deployment", "there is no deployment %d: osupgrade status lists them", id)
}
