package flow

import (
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// fetching says how a candidate's layers are read.
type fetching struct {
	// spool is the directory that keeps the downloads, if they are kept.
	spool string
	// These are as in Request.
	gentle, dryRun, reinstall bool
}

// options takes the files that it can from the local trees.
func (f fetching) options(c *candidate, local []image.Local) image.ExtractOptions {
	o := c.extractOptions(local, f.spool)
	o.Gentle, o.SystemRoot, o.TemporarySpool = f.gentle, true, f.dryRun
	// Check the local files in two cases. A dry run must count the download that a damaged one would cause.
	// And an image in a file may hold only a delta, with no layer to fall back on once a deployment is removed.
	o.CheckLocal = f.dryRun || c.info.Repository == "" && c.image.HasDelta()
	return o
}

// optionsOn takes the files that it can from a node's deployments, except those that are leaving.
func (f fetching) optionsOn(s *session, c *candidate, leaving []*state.Deployment) image.ExtractOptions {
	o := f.options(c, localTrees(s, c.info.Parent, leaving))
	o.Intact = o.CheckLocal && !f.reinstall && isIntact(s, s.Find(c.info.Parent))
	return o
}

// isIntact reports whether a deployment is known to be unchanged, so that a
// snapshot of it can keep its files without reading them back.
func isIntact(s *session, d *state.Deployment) bool {
	return d != nil && d.Condition == state.Whole && s.Intact(d, s.store.Stamp(d.Place)) && !s.boot.Damage().Voids(d)
}

// localTrees lists the deployments that are not leaving, the parent first.
func localTrees(s *session, parent int, leaving []*state.Deployment) (trees []image.Local) {
	for _, d := range s.Deployments {
		if root, err := s.store.Root(d.Place); err == nil && !slices.Contains(leaving, d) {
			at := len(trees)
			if d.Info.ID == parent {
				at = 0
			}
			trees = slices.Insert(trees, at, image.Local{Root: root, Index: filepath.Join(root, deployment.Index)})
		}
	}
	return trees
}
