package node

import (
	"context"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Check reports whether there is an upgrade to the image. An empty name means the tracked image. It reads no
// layer. On the running system it takes no lock, and needs no root if the settings are readable. For an image that
// has failed or was refused on this node, it returns the answer together with ErrFailedBefore or ErrRefused.
func (n *Node) Check(ctx context.Context, image string) (api.Check, error) {
	return n.flow.Check(ctx, image)
}
