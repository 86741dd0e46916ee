package flow

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/state"
)

// bytesToFetch is what the upgrade would fetch. The image must just have been examined.
func (p *pull) bytesToFetch() (int64, error) {
	if staged, err := p.reusable(); staged != nil || err != nil {
		return 0, err
	}
	return p.image.BytesToFetchAsScanned(p.data.Spool(), p.store.SharesSpace() || p.worthKeeping(p.displaced)), nil
}

// worthKeeping reports whether the image must be examined before these deployments are given up for it.
func (p *pull) worthKeeping(deployments []*state.Deployment) bool {
	return slices.ContainsFunc(deployments, func(d *state.Deployment) bool { return p.Phase(d) != state.Failed })
}
