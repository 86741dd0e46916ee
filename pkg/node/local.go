package node

import (
	"context"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LocalChanges lists what the node has changed in /etc, and of the image's paths
// in the shared directories. What it holds back is among that.
func (n *Node) LocalChanges(ctx context.Context) ([]api.Change, error) {
	return n.flow.LocalChanges(ctx)
}

// RestoreOptions say which side Restore takes.
type RestoreOptions struct {
	// KeepMine changes no file, and holds it back no longer until the image's changes again.
	KeepMine bool
}

// Restore takes the image's version of what the node has changed or deleted at or
// below the paths, which are absolute. What only the node has stays.
func (n *Node) Restore(ctx context.Context, paths []string, o RestoreOptions) (api.Result, error) {
	return n.flow.Restore(ctx, paths, o.KeepMine)
}
