package flow

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// pull is a candidate on its way into one node's store.
type pull struct {
	*session
	*candidate
	Request
	// checkLoader is set by an installation.
	checkLoader func(fs.FS) error
	// space is the store's, or that of the one that an installation will make.
	space store.Space
	// data is empty until an installation has made it.
	data persist.Dir
	// inUse is the deployment whose /etc the new one takes over.
	inUse int
	// displaced lists what must go before the new one fits.
	displaced []*state.Deployment
	// spool, if set, keeps the downloads.
	spool    string
	examined bool
	// files is what the deployment will hold, once the image is examined.
	files footprint.Files
	// report says how far it is.
	report stagingReport
	// bytes and summary say what writing it has cost, and what it changes.
	bytes   *api.Bytes
	summary string
}

// newPull is for a node that exists.
func newPull(s *session, c *candidate, request Request) (*pull, error) {
	data, err := s.disk.Data()
	if err != nil {
		return nil, err
	}
	// The agent logs these when it reads the configuration.
	if request.Trigger != Agent {
		c.settings.LogWarnings()
	}
	return &pull{session: s, candidate: c, Request: request, space: s.store, data: data, inUse: s.InUse().Info.ID}, nil
}

// options lets the pull take what it can from the deployments that stay.
func (p *pull) options() image.ExtractOptions {
	o := p.extractOptions(localTrees(p.session, p.info.Parent, p.displaced), p.spool)
	o.Gentle, o.SystemRoot, o.TemporarySpool = p.Gentle, true, p.DryRun
	// A damaged local file must show in a forecast, and before a deployment is given
	// up for a file that may hold a delta in place of the layer.
	o.CheckLocal = p.DryRun || p.info.Repository == "" && p.image.HasDelta()
	o.Intact = o.CheckLocal && p.parentIsIntact()
	return o
}

// parentIsIntact reports whether a snapshot of the parent can keep its files without reading them back.
func (p *pull) parentIsIntact() bool {
	parent := p.Find(p.info.Parent)
	if parent == nil || parent.Condition != state.Whole || p.Reinstall {
		return false
	}
	return p.Intact(parent, p.store.Stamp(parent.Place)) && !p.boot.Damage().Voids(parent)
}

// label gives the draft the labels of its policy. With no policy, a snapshot must lose its parent's.
func (p *pull) label(ctx context.Context, draft store.Draft) error {
	if p.policy != nil {
		return deployment.Label(ctx, draft.Root, p.policy)
	}
	parent := p.Find(p.info.Parent)
	if draft.Clones && parent != nil && (parent.Info.Labelled || selinux.HasLabel(draft.Root)) {
		return selinux.ClearTree(ctx, draft.Root)
	}
	return nil
}

// localTrees lists the deployments that are not leaving, the parent first.
func localTrees(s *session, parent int, leaving []*state.Deployment) (trees []image.Local) {
	for _, d := range s.Deployments {
		if root, err := s.store.Root(d.Place); err == nil && !d.Old() && !slices.Contains(leaving, d) {
			at := len(trees)
			if d.Info.ID == parent {
				at = 0
			}
			trees = slices.Insert(trees, at, image.Local{Root: root, Index: filepath.Join(root, deployment.Index)})
		}
	}
	return trees
}
