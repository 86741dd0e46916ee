package kubernetes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
)

// The Node of a younger claim is assumed to exist, which saves a request per poll.
const suspectAfter = 2 * time.Minute

func (t *turn) slots() []kube.Slot {
	return slices.DeleteFunc(slices.Clone(t.board.Slots), func(s kube.Slot) bool { return s.Group != t.Group })
}

// takeSlot makes the cheapest checks first, because most nodes have to wait after those.
func (t *turn) takeSlot(ctx context.Context) (*corev1.Node, error) {
	if err := t.reclaim(ctx); err != nil {
		return nil, err
	}
	known := t.lastCensus()
	if !t.isFresh(known) {
		known = kube.Census{}
	}
	if len(freeSlots(t.slots(), t.Group, t.MaxUnavailable-known.Down)) == 0 {
		return nil, t.waitForSlot(known)
	}
	if err := t.checkOrder(ctx, t.target); err != nil {
		return nil, err
	}
	node, err := t.readUnlessHeld(ctx)
	if err != nil {
		return nil, err
	}
	if what := t.node.NotReady(node); what != "" && t.image.Digest != "" {
		// Its trial would fail, and the image would get the blame.
		return nil, &reboot.Wait{Reason: reboot.ReasonNode, Retry: time.Minute, For: what + " before it tries an image"}
	}
	if kubenode.HasMemberRole(node) {
		// Admit makes the binding check. This early one avoids taking a slot only to release it at once.
		if err := t.node.AwaitMembers(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.becomeCanary(ctx, node); err != nil {
		return nil, err
	}
	census, err := t.census(ctx)
	if err != nil {
		return nil, err
	}
	budget := t.MaxUnavailable
	if kube.Down(node) == "" {
		// Nodes that are down use up the budget, unless this node is down itself: its reboot takes nothing more out of
		// service.
		budget -= census.Down
	}
	free := freeSlots(t.slots(), t.Group, budget)
	if len(free) == 0 {
		return nil, t.shareAndWait(ctx, census)
	}
	// Pick at random, so that nodes that ask at the same time seldom collide.
	slot := free[rand.N(len(free))]
	slot.Claim, slot.Census = t.claim(kube.Claim{}, node, kube.Chosen), census
	if err := t.writeSlot(ctx, &slot); err != nil {
		return nil, err
	}
	t.slot = &slot
	return node, nil
}

func (t *turn) writeSlot(ctx context.Context, slot *kube.Slot) error {
	if written, err := t.leases.WriteSlot(ctx, slot); err != nil || written {
		return err
	}
	return &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s: another node has just taken it", t.Group), Retry: t.pace()}
}

// freeSlots returns the lowest free slots, as many as the budget has left. Nodes that ask at the same time get the
// same slots, so together they cannot exceed the budget. That also holds while slots from an earlier, larger
// budget are in use.
func freeSlots(slots []kube.Slot, group string, budget int) (free []kube.Slot) {
	byName := map[string]kube.Slot{}
	for _, slot := range slots {
		if byName[slot.Name] = slot; slot.Claim.Node != "" {
			budget--
		}
	}
	for index := 0; len(free) < budget; index++ {
		slot := kube.NewSlot(group, index)
		if existing, ok := byName[slot.Name]; ok {
			slot = existing
		}
		if slot.Claim.Node == "" {
			free = append(free, slot)
		}
	}
	return free
}

// reclaim checks one holder, and frees its slot if its Node has been deleted. A Node that is only NotReady keeps
// its slot.
func (t *turn) reclaim(ctx context.Context) error {
	slots := t.slots()
	for _, i := range rand.Perm(len(slots)) {
		slot, claim := slots[i], slots[i].Claim
		if claim.Node == "" || t.Clock().Sub(claim.Since).Abs() < suspectAfter {
			continue
		}
		if node, err := t.holder(ctx, claim); err != nil || node != nil {
			return err
		}
		if err := t.noteLoss(ctx, &slot); err != nil {
			return err
		}
		slot.Claim = kube.Claim{}
		if err := t.writeSlot(ctx, &slot); err != nil {
			return err
		}
		return reboot.Waitf(reboot.ReasonLock, "a turn in group %s: the slot of the deleted node %s has just been freed", t.Group, claim.Node)
	}
	return nil
}

func (c *coordinator) halt(ctx context.Context, image kube.Image, node, reason string) error {
	return c.leases.Halt(ctx, kube.Halt{Image: image, Node: node, Since: c.Clock(), Reason: reason, Reporter: c.Node})
}

// waitForSlot returns the wait for a slot. It names the nodes that are down only if they alone use up the budget.
func (t *turn) waitForSlot(census kube.Census) error {
	if census.Down >= t.MaxUnavailable {
		return &reboot.Wait{Reason: reboot.ReasonBudget, Retry: t.pace(),
			For: fmt.Sprintf("nodes of group %s to come back, since maxUnavailable is %d: %s", t.Group, t.MaxUnavailable, census.DownNames)}
	}
	slots := t.slots()
	// List the longest holder first, because it is the most likely to be stuck.
	slices.SortFunc(slots, func(a, b kube.Slot) int { return a.Claim.Since.Compare(b.Claim.Since) })
	var holders []string
	for _, slot := range slots {
		if slot.Claim.Node != "" {
			holders = append(holders, fmt.Sprintf("%s since %s", slot.Claim.Node, kube.Timestamp(slot.Claim.Since)))
		}
	}
	return &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s, held by %s", t.Group, text.Some(holders)), Retry: t.pace()}
}
