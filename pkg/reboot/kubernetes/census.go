package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

const (
	// All waiting nodes together poll each slot about this often. The longer the queue, the less often each node asks,
	// so the load on the API server stays constant.
	pollEvery = 15 * time.Second
	// A census stays valid for this long per Node in it: a minute for 5,000 Nodes, and almost no time for a few.
	freshPerNode = 12 * time.Millisecond
	// countingTakes is how long other nodes wait for a count that one node has begun.
	countingTakes = 30 * time.Second
)

// lastCensus returns the census closest to now. The one with the latest time may come from a clock that is far
// ahead.
func (t *turn) lastCensus() (last kube.Census) {
	for _, slot := range t.slots() {
		if c := slot.Census; !c.Counted.IsZero() && (last.Counted.IsZero() || t.age(c.Counted) < t.age(last.Counted)) {
			last = c
		}
	}
	last.Counting = time.Time{}
	return last
}

func (t *turn) age(of time.Time) time.Duration { return t.Clock().Sub(of).Abs() }

// pace is the interval between a node's polls. The upper bound guards against a count that was edited by hand.
func (t *turn) pace() time.Duration {
	last := t.lastCensus()
	slots := max(t.MaxUnavailable-last.Down, 1)
	if last.Down >= t.MaxUnavailable {
		slots = t.MaxUnavailable
	}
	return max(pollEvery, pollEvery*time.Duration(min(last.Waiting, 10000))/time.Duration(slots))
}

func (t *turn) isFresh(c kube.Census) bool {
	return t.age(c.Counted) < min(freshPerNode*time.Duration(c.Size), 2*time.Minute)
}

// census returns a current census, and counts the Nodes if necessary. There must be a free slot.
func (t *turn) census(ctx context.Context) (kube.Census, error) {
	last := t.lastCensus()
	if t.isFresh(last) {
		return last, nil
	}
	if last.Size > kube.PageSize {
		// In a large group, only one of the nodes that ask at the same time lists the Nodes.
		if slices.ContainsFunc(t.slots(), func(s kube.Slot) bool { return t.age(s.Census.Counting) < countingTakes }) {
			return last, &reboot.Wait{Reason: reboot.ReasonLock, For: fmt.Sprintf("a turn in group %s: another node is counting it", t.Group), Retry: t.pace()}
		}
		last.Counting = t.Clock()
		if err := t.share(ctx, last); err != nil {
			return last, err
		}
	}
	census, err := t.count(ctx)
	if err == nil && last.Size > kube.PageSize {
		err = t.share(ctx, census)
	}
	return census, err
}

func (t *turn) count(ctx context.Context) (kube.Census, error) {
	holders := map[string]bool{}
	for _, slot := range t.slots() {
		holders[slot.Claim.Node] = true
	}
	census, down := kube.Census{Counted: t.Clock()}, []string(nil)
	err := t.node.EachNode(ctx, kube.LabelGroup+"="+t.Group, func(node *corev1.Node) {
		census.Size++
		if why := kube.Down(node); why != "" && !holders[node.Name] {
			down = append(down, node.Name+" is "+why)
		}
		switch reboot.Reason(node.Annotations[kube.AnnotationWaiting]) {
		case reboot.ReasonLock, reboot.ReasonGroup, reboot.ReasonCanary, reboot.ReasonBudget, reboot.ReasonQuorum, reboot.ReasonPaused, reboot.ReasonHalted:
			if kube.Readiness(node).Status == corev1.ConditionTrue && !kube.Held(node.Labels) {
				census.Waiting++
			}
		}
	})
	census.Down, census.DownNames = len(down), text.Some(down)
	return census, err
}

// share leaves a census in the lowest free slot.
func (t *turn) share(ctx context.Context, census kube.Census) error {
	slot := freeSlots(t.slots(), t.Group, t.MaxUnavailable)[0]
	slot.Census = census
	if err := t.writeSlot(ctx, &slot); err != nil {
		return err
	}
	t.board.Slots = append(slices.DeleteFunc(t.board.Slots, func(s kube.Slot) bool { return s.Name == slot.Name }), slot)
	return nil
}

// shareAndWait is for a node that gets no slot. It shares its census, so that the others learn the length of the
// queue, and returns the wait.
func (t *turn) shareAndWait(ctx context.Context, census kube.Census) error {
	if t.age(t.lastCensus().Counted) > time.Minute {
		if err := t.share(ctx, census); err != nil {
			return err
		}
	}
	return t.waitForSlot(census)
}
