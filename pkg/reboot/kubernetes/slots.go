package kubernetes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/kube"
	"github.com/osupgrade/osupgrade/internal/rollout"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

const (
	// The waiting nodes of a group, however many, look at each slot about this
	// often between them. A turn then costs the same requests in any fleet.
	lookEvery   = 15 * time.Second
	haltedRetry = 5 * time.Minute
	// A younger claim is taken to be alive, which saves a request per look.
	suspectAfter = 2 * time.Minute
)

func (c *coordinator) holds(s rollout.Slot) bool { return s.Claim.Node == c.Node }

func (c *coordinator) takeSlot(ctx context.Context, all []rollout.Slot, target reboot.Target) error {
	slots := slices.DeleteFunc(all, func(s rollout.Slot) bool { return s.Group != c.Group })
	if err := c.reclaim(ctx, slots); err != nil {
		return err
	}
	queue := latestQueue(slots)
	slot, ok := c.freeSlot(slots)
	if !ok {
		return c.waitForSlot(slots, queue)
	}
	if err := c.checkOrder(ctx, target); err != nil {
		return err
	}
	node, err := c.node.Get(ctx)
	if err != nil {
		return err
	}
	if c.Clock().Sub(queue.Counted).Abs() > c.retry(queue)/4 {
		if queue, err = c.countQueue(ctx); err != nil {
			return err
		}
	}
	slot.Claim, slot.Queue = rollout.Claim{Node: c.Node, UID: node.UID, Version: target.Version, Since: c.Clock()}, queue
	return c.claim(ctx, slot)
}

// keepSlot renews a claim that an earlier Node of this name made, which the
// others would take for a deleted node's.
func (c *coordinator) keepSlot(ctx context.Context, slot rollout.Slot) error {
	node, err := c.node.Get(ctx)
	if err != nil || node.UID == slot.Claim.UID {
		return err
	}
	slot.Claim.UID = node.UID
	return c.claim(ctx, slot)
}

func (c *coordinator) claim(ctx context.Context, slot rollout.Slot) error {
	if taken, err := c.board.Write(ctx, slot); err != nil || taken {
		return err
	}
	return &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s: another node has just taken it", c.Group), Retry: c.retry(slot.Queue)}
}

// freeSlot picks at random, so that nodes which ask together seldom collide.
// Slots beyond MaxUnavailable, left from a higher setting, count while held.
func (c *coordinator) freeSlot(slots []rollout.Slot) (rollout.Slot, bool) {
	byName, held := map[string]rollout.Slot{}, 0
	for _, slot := range slots {
		if byName[slot.Name] = slot; slot.Claim.Node != "" {
			held++
		}
	}
	if held < c.MaxUnavailable {
		for _, index := range rand.Perm(c.MaxUnavailable) {
			slot := rollout.NewSlot(c.Group, index)
			if existing, ok := byName[slot.Name]; ok {
				slot = existing
			}
			if slot.Claim.Node == "" {
				return slot, true
			}
		}
	}
	return rollout.Slot{}, false
}

// reclaim looks at one holder, and treats its slot as free if the Node was
// deleted, or is another of the same name. A Node that is merely dead keeps it.
func (c *coordinator) reclaim(ctx context.Context, slots []rollout.Slot) error {
	for _, i := range rand.Perm(len(slots)) {
		claim := slots[i].Claim
		if claim.Node == "" || c.Clock().Sub(claim.Since).Abs() < suspectAfter {
			continue
		}
		node, err := c.node.Core.Nodes().Get(ctx, claim.Node, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("reading Node %s: %w", claim.Node, err)
		}
		if err == nil && (claim.UID == "" || node.UID == claim.UID) {
			return nil
		}
		freed := slots[i]
		freed.Claim = rollout.Claim{}
		if written, err := c.board.Write(ctx, freed); err != nil || !written {
			return err
		}
		return reboot.Waitf(reboot.ReasonLock, "a turn in group %s: the slot of the deleted node %s has just been freed", c.Group, claim.Node)
	}
	return nil
}

func (c *coordinator) waitForSlot(slots []rollout.Slot, queue rollout.Queue) error {
	// The longest holder is the one that somebody may have to look at.
	slices.SortFunc(slots, func(a, b rollout.Slot) int { return a.Claim.Since.Compare(b.Claim.Since) })
	var holders []string
	for _, slot := range slots {
		if slot.Claim.Node != "" {
			holders = append(holders, fmt.Sprintf("%s since %s", slot.Claim.Node, kube.Timestamp(slot.Claim.Since)))
		}
	}
	return &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s, held by %s", c.Group, kube.Some(holders)), Retry: c.retry(queue)}
}

func (c *coordinator) retry(queue rollout.Queue) time.Duration {
	// The bound is for a count that somebody has edited.
	return max(lookEvery, lookEvery*time.Duration(min(queue.Length, 10000))/time.Duration(c.MaxUnavailable))
}

func latestQueue(slots []rollout.Slot) (latest rollout.Queue) {
	for _, slot := range slots {
		if slot.Queue.Counted.After(latest.Counted) {
			latest = slot.Queue
		}
	}
	return latest
}

// countQueue is left to the node that takes a slot, which notes it there for
// the rest. Nodes that wait for anything but a slot do not look at the slots.
func (c *coordinator) countQueue(ctx context.Context) (rollout.Queue, error) {
	nodes, err := c.node.Nodes(ctx, fmt.Sprintf("%s=%s,%s=%s", kube.LabelGroup, c.Group, kube.LabelState, reboot.Waiting))
	queue := rollout.Queue{Counted: c.Clock()}
	for _, node := range nodes {
		if reason := reboot.Reason(node.Annotations[kube.AnnotationWaiting]); reason == reboot.ReasonLock || reason == reboot.ReasonGroup {
			queue.Length++
		}
	}
	return queue, err
}

// freeSlots frees this node's slot in any group, since its group may have
// changed with the upgrade.
func (c *coordinator) freeSlots(ctx context.Context) error {
	for {
		slots, _, err := c.board.Read(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(slots, c.holds)
		if i < 0 {
			return nil
		}
		slots[i].Claim = rollout.Claim{}
		freed, err := c.board.Write(ctx, slots[i])
		if err != nil || freed && !slices.ContainsFunc(slots, c.holds) {
			return err
		}
	}
}
