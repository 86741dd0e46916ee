package node

import (
	"context"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// OverlayUsr makes the running system's /usr and package database writable, in memory, until
// the next boot. No deployment changes.
func (n *Node) OverlayUsr(ctx context.Context) (api.Result, error) { return n.flow.OverlayUsr(ctx) }
