package kubernetes

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

// holder returns the Node that holds a claim. It returns nil if that Node was deleted, or replaced by another of
// the same name.
func (t *turn) holder(ctx context.Context, claim kube.Claim) (*corev1.Node, error) {
	node, err := t.node.GetNode(ctx, claim.Node)
	if apierrors.IsNotFound(err) || err == nil && claim.UID != "" && node.UID != claim.UID {
		return nil, nil
	}
	return node, err
}

// isLeaving reports whether this machine's Node has been deleted, or is about to be.
func (t *turn) isLeaving(ctx context.Context) (bool, error) {
	node, err := t.node.Read(ctx)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return err == nil && kube.Leaving(node) != "", err
}

func mayHaveBooted(claim kube.Claim) bool {
	return claim.Digest != "" && (claim.Stage == kube.Trying || claim.Stage == kube.Soaking)
}

// noteLoss counts a slot's holder that was deleted during its trial. Nodes are deleted for many reasons, so one
// loss proves nothing. But where dead Nodes are deleted automatically, a fatal image would destroy one after
// another, so several losses in a row halt it.
func (t *turn) noteLoss(ctx context.Context, slot *kube.Slot) error {
	claim := slot.Claim
	if !mayHaveBooted(claim) {
		return nil
	}
	if slot.Lost.Digest != claim.Digest {
		slot.Lost = kube.Lost{Digest: claim.Digest}
	}
	if slot.Lost.Nodes = append(slot.Lost.Nodes, claim.Node); len(slot.Lost.Nodes) < maxExcused {
		return nil
	}
	lost := slot.Lost.Nodes
	slot.Lost = kube.Lost{}
	return t.halt(ctx, claim.Image, claim.Node, fmt.Sprintf("the Nodes %s were deleted one after another, each during its trial", strings.Join(lost, ", ")))
}
