package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
)

// stoppedRetry is the poll interval for a wait that only a person can end.
const stoppedRetry = 5 * time.Minute

// turn is one call's view of the fleet.
type turn struct {
	*coordinator
	target reboot.Target
	image  kube.Image
	board  kube.Board
	// slot is the one that this node holds, or nil.
	slot *kube.Slot
	// canary is nil if the target needs no canary: for a plain reboot, or if the image has already passed.
	canary *kube.Canary
}

func (c *coordinator) read(ctx context.Context, target reboot.Target) (_ *turn, err error) {
	t := &turn{coordinator: c, target: target, image: kube.Image{Version: target.Version, Digest: target.Digest, ConfigDigest: target.ConfigDigest}}
	if t.board, err = c.leases.ReadFor(ctx, t.image); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(t.board.Slots, func(s kube.Slot) bool { return s.Claim.Node == c.Node }); i >= 0 {
		t.slot = &t.board.Slots[i]
	}
	if canary := t.board.Canary(t.image); target.Digest != "" && canary.Passed == "" {
		t.canary = &canary
	}
	return t, nil
}

func (c *coordinator) Acquire(ctx context.Context, target reboot.Target) error {
	t, err := c.read(ctx, target)
	if err != nil {
		return err
	}
	err = t.acquire(ctx)
	switch wait, ok := errors.AsType[*reboot.Wait](err); {
	case !ok, wait.Reason == reboot.ReasonDrain:
	case t.slot != nil, t.isCanary():
		// A node that waits for others must release its slot and its place as canary, even in the middle of a drain.
		return cmp.Or(c.Release(ctx, target, reboot.Cancelled), err)
	case wait.Reason == reboot.ReasonLock, wait.Reason == reboot.ReasonCanary:
		return c.node.NameDownMember(ctx, err)
	}
	return err
}

func (t *turn) acquire(ctx context.Context) error {
	node, err := t.admit(ctx)
	if err != nil {
		return err
	}
	if err := t.node.Admit(ctx, node); err != nil {
		return err
	}
	if err := t.drain(ctx); err != nil {
		return err
	}
	return t.advance(ctx, node, kube.Trying)
}

// admit gets the slot, and the canary's place if one is needed. It then returns the Node.
func (t *turn) admit(ctx context.Context) (*corev1.Node, error) {
	// A node halts its image before it frees its slot or the canary's place. So any list that shows them free also
	// shows the halt.
	if i := slices.IndexFunc(t.board.Halts, func(h kube.Halt) bool { return h.Same(t.image) }); i >= 0 {
		halt := t.board.Halts[i]
		return nil, &reboot.Wait{Reason: reboot.ReasonHalted, Retry: max(stoppedRetry, t.pace()),
			For: fmt.Sprintf("another image, or `osupgrade fleet resume`: %s failed on node %s%s", halt.Version, halt.Node, halt.Why())}
	}
	if t.slot == nil && !t.board.Paused.IsZero() {
		return nil, &reboot.Wait{Reason: reboot.ReasonPaused, Retry: max(time.Minute, t.pace()),
			For: "`osupgrade fleet resume`: the fleet is paused since " + kube.Timestamp(t.board.Paused)}
	}
	if err := t.awaitCanary(ctx); err != nil {
		return nil, err
	}
	if t.slot == nil {
		return t.takeSlot(ctx)
	}
	node, err := t.readUnlessHeld(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.becomeCanary(ctx, node); err != nil {
		return nil, err
	}
	// This also updates the claim's UID. With the UID of an earlier Node of the same name, other nodes would think
	// that the holder was deleted.
	return node, t.advance(ctx, node, t.slot.Claim.Stage)
}

// readUnlessHeld returns a *reboot.Wait for a Node that is held back, or is being deleted.
func (t *turn) readUnlessHeld(ctx context.Context) (*corev1.Node, error) {
	node, err := t.node.Read(ctx)
	if err != nil {
		return nil, err
	}
	if kube.Held(node.Labels) {
		return nil, &reboot.Wait{Reason: reboot.ReasonPaused, Retry: stoppedRetry, For: fmt.Sprintf("the label %s to be taken off Node %s", kube.LabelHold, t.Node)}
	}
	return node, kubenode.Staying(node)
}

// drain reports every failure as a wait for the drain, so that the drain's timeout applies.
func (t *turn) drain(ctx context.Context) error {
	err := t.node.BeginTurn(ctx, t.Drain, func(f *kubenode.Fields) { f.Labels[kube.LabelClaim] = "true" })
	if err != nil {
		return reboot.Waitf(reboot.ReasonDrain, "the cordon (%s)", text.Line(text.Clip(err.Error(), 300)))
	}
	return t.node.Drain(ctx, t.Drain)
}

// claim builds this node's claim at a stage. If the node already had the claim, it keeps the start time.
func (t *turn) claim(had kube.Claim, node *corev1.Node, stage kube.Stage) kube.Claim {
	if had.Node != t.Node {
		had.Since = t.Clock()
	}
	return kube.Claim{Node: t.Node, UID: node.UID, Image: t.image, Since: had.Since, Stage: stage}
}

// advance moves the node's claims to a stage. Each write also proves that the node still holds the claim.
func (t *turn) advance(ctx context.Context, node *corev1.Node, stage kube.Stage) error {
	outdated := func(c kube.Claim) bool { return c.Stage != stage || c.UID != node.UID || c.Digest != t.image.Digest }
	if t.isCanary() && outdated(t.canary.Claim) {
		t.canary.Claim = t.claim(t.canary.Claim, node, stage)
		if err := t.writeCanary(ctx); err != nil {
			return err
		}
	}
	if !outdated(t.slot.Claim) {
		return nil
	}
	t.slot.Claim = t.claim(t.slot.Claim, node, stage)
	return t.writeSlot(ctx, t.slot)
}
