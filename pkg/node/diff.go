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

// Diff compares the kernels and packages of two systems. Each is an image or a deployment's number. An empty from
// means the current system. An empty to means the pending deployment, or else the one that boots next. If only an
// image or the pending deployment is given, it is compared with the current system.
//
// Diff runs no program from either system. Comparing two images needs neither a node nor root.
func (n *Node) Diff(ctx context.Context, from, to string, o DiffOptions) (api.Diff, error) {
	if n.disk == "" && flow.IsImage(from) && flow.IsImage(to) {
		return n.flow.DiffImages(ctx, from, to, o.Files)
	}
	return n.flow.Diff(ctx, from, to, o.Files)
}
