package kubernetes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

const (
	// Each slot is polled about this often by all waiting nodes together: the
	// longer the queue, the less often each asks. So load does not grow with it.
	pollEvery   = 15 * time.Second
	haltedRetry = 5 * time.Minute
	// The Node of a younger claim is assumed to exist, which saves a request per poll.
	suspectAfter = 2 * time.Minute
)

func (c *coordinator) holds(s kube.Slot) bool { return s.Claim.Node == c.Node }

func (c *coordinator) takeSlot(ctx context.Context, all []kube.Slot, target reboot.Target) error {
	slots := slices.DeleteFunc(all, func(s kube.Slot) bool { return s.Group != c.Group })
	if err := c.reclaim(ctx, slots); err != nil {
		return err
	}
	queue := latestQueue(slots)
	slot, ok := c.pickFreeSlot(slots)
	if !ok {
		return c.waitForSlot(slots, queue)
	}
	if err := c.checkOrder(ctx, target); err != nil {
		return err
	}
	node, err := c.node.GetNode(ctx, c.Node)
	if err != nil {
		return err
	}
	if c.Clock().Sub(queue.Counted).Abs() > c.retry(queue)/4 {
		if queue, err = c.countQueue(ctx); err != nil {
			return err
		}
	}
	slot.Claim, slot.Queue = kube.Claim{Node: c.Node, UID: node.UID, Version: target.Version, Since: c.Clock()}, queue
	return c.claim(ctx, slot)
}

// keepSlot puts this Node's UID in a claim that an earlier Node of the same name
// made. Otherwise the other nodes would free it, as that of a deleted Node.
func (c *coordinator) keepSlot(ctx context.Context, slot kube.Slot) error {
	node, err := c.node.GetNode(ctx, c.Node)
	if err != nil || node.UID == slot.Claim.UID {
		return err
	}
	slot.Claim.UID = node.UID
	return c.claim(ctx, slot)
}

func (c *coordinator) claim(ctx context.Context, slot kube.Slot) error {
	if taken, err := c.leases.Write(ctx, slot); err != nil || taken {
		return err
	}
	return &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s: another node has just taken it", c.Group), Retry: c.retry(slot.Queue)}
}

// pickFreeSlot picks at random, so that nodes which ask together seldom collide.
// Slots beyond MaxUnavailable, left from a higher setting, count while held.
func (c *coordinator) pickFreeSlot(slots []kube.Slot) (kube.Slot, bool) {
	byName, held := map[string]kube.Slot{}, 0
	for _, slot := range slots {
		if byName[slot.Name] = slot; slot.Claim.Node != "" {
			held++
		}
	}
	if held < c.MaxUnavailable {
		for _, index := range rand.Perm(c.MaxUnavailable) {
			slot := kube.NewSlot(c.Group, index)
			if existing, ok := byName[slot.Name]; ok {
				slot = existing
			}
			if slot.Claim.Node == "" {
				return slot, true
			}
		}
	}
	return kube.Slot{}, false
}

// reclaim looks at one holder, and treats its slot as free if the Node was
// deleted, or is another of the same name. A Node that is merely dead keeps it.
func (c *coordinator) reclaim(ctx context.Context, slots []kube.Slot) error {
	for _, i := range rand.Perm(len(slots)) {
		claim := slots[i].Claim
		if claim.Node == "" || c.Clock().Sub(claim.Since).Abs() < suspectAfter {
			continue
		}
		node, err := c.node.GetNode(ctx, claim.Node)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if err == nil && (claim.UID == "" || node.UID == claim.UID) {
			return nil
		}
		freed := slots[i]
		freed.Claim = kube.Claim{}
		if written, err := c.leases.Write(ctx, freed); err != nil || !written {
			return err
		}
		return reboot.Waitf(reboot.ReasonLock, "a turn in group %s: the slot of the deleted node %s has just been freed", c.Group, claim.Node)
	}
	return nil
}

func (c *coordinator) waitForSlot(slots []kube.Slot, queue kube.Queue) error {
	// The longest holder is the one that somebody may have to look at.
	slices.SortFunc(slots, func(a, b kube.Slot) int { return a.Claim.Since.Compare(b.Claim.Since) })
	var holders []string
	for _, slot := range slots {
		if slot.Claim.Node != "" {
			holders = append(holders, fmt.Sprintf("%s since %s", slot.Claim.Node, kube.Timestamp(slot.Claim.Since)))
		}
	}
	return &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s, held by %s", c.Group, text.Some(holders)), Retry: c.retry(queue)}
}

func (c *coordinator) retry(queue kube.Queue) time.Duration {
	// The upper bound guards against a count that was edited by hand.
	return max(pollEvery, pollEvery*time.Duration(min(queue.Length, 10000))/time.Duration(c.MaxUnavailable))
}

func latestQueue(slots []kube.Slot) (latest kube.Queue) {
	for _, slot := range slots {
		if slot.Queue.Counted.After(latest.Counted) {
			latest = slot.Queue
		}
	}
	return latest
}

// countQueue counts the nodes that poll the slots. Only the node that takes a
// slot counts them, and stores the number in its Lease for the others.
func (c *coordinator) countQueue(ctx context.Context) (kube.Queue, error) {
	nodes, err := c.node.Nodes(ctx, fmt.Sprintf("%s=%s,%s=%s", kube.LabelGroup, c.Group, kube.LabelState, reboot.Waiting))
	queue := kube.Queue{Counted: c.Clock()}
	for _, node := range nodes {
		if reason := reboot.Reason(node.Annotations[kube.AnnotationWaiting]); reason == reboot.ReasonLock || reason == reboot.ReasonGroup {
			queue.Length++
		}
	}
	return queue, err
}

// releaseSlots frees this node's slot in any group, since its group may have
// changed with the upgrade.
func (c *coordinator) releaseSlots(ctx context.Context) error {
	for {
		slots, _, err := c.leases.Read(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(slots, c.holds)
		if i < 0 {
			return nil
		}
		slots[i].Claim = kube.Claim{}
		freed, err := c.leases.Write(ctx, slots[i])
		if err != nil || freed && !slices.ContainsFunc(slots, c.holds) {
			return err
		}
	}
}
