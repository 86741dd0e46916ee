package node

import (
	"context"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// ResetOptions change what Reset does.
type ResetOptions struct {
	PlanOptions
	// Keep lists absolute paths in /etc and the shared directories that stay as they are.
	Keep []string
}

// Reset makes the next boot return /etc and the shared directories to the image's, with a new machine identity. It
// keeps osupgrade's settings and what Install seeded. The old state is deleted once the fresh system is healthy.
// If it is not, the node reboots into the old state.
func (n *Node) Reset(ctx context.Context, o ResetOptions) (api.Result, error) {
	if err := n.mayReboot(o.Reboot); err != nil {
		return api.Result{}, err
	}
	r, err := n.flow.Reset(ctx, o.Keep, o.consent())
	return o.thenReboot(ctx, r, err)
}

// CancelReset cancels a Reset, at any time until the fresh system is found healthy.
func (n *Node) CancelReset(ctx context.Context) (api.Result, error) { return n.flow.CancelReset(ctx) }
