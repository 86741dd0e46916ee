package node

import (
	"context"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Check says whether an upgrade to the image has something to do; "" is the tracked image.
// It reads no layer. On the running system it takes no lock, and needs no root where the
// settings can be read. For an image that has failed or was refused on this node, the
// answer comes beside ErrFailedBefore or ErrRefused.
func (n *Node) Check(ctx context.Context, image string) (api.Check, error) {
	return n.flow.Check(ctx, image)
}
