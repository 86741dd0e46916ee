package node

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// DiffOptions change what Diff does.
type DiffOptions struct {
	// Files lists the files that differ, beside the packages.
	Files bool
}

// Diff compares the kernels and packages of two systems, each an image or a deployment's number.
// An empty from is the current system, and an empty to the pending one, or else what boots next.
// With no to, an image or the pending deployment is compared with the current system.
//
// It runs nothing from either. Two images need neither a node nor root.
func (n *Node) Diff(ctx context.Context, from, to string, o DiffOptions) (api.Diff, error) {
	if n.disk == "" && flow.IsImage(from) && flow.IsImage(to) {
		return n.flow.DiffImages(ctx, from, to, o.Files)
	}
	return n.flow.Diff(ctx, from, to, o.Files)
}
