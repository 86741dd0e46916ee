package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

const (
	// A node that has a fault gets this long to recover.
	recoveryTakes = 5 * time.Minute
	// A canary whose trial had no verdict keeps its place for this long.
	keptForRetry = 30 * time.Minute
	// The image is halted after this many nodes in a row were deleted, or failed through what seemed their own fault.
	maxExcused = 3
)

func (t *turn) isCanary() bool { return t.canary != nil && t.canary.Claim.Node == t.Node }

func (t *turn) becomeCanary(ctx context.Context, node *corev1.Node) error {
	if t.canary == nil || t.isCanary() {
		return nil
	}
	vacant := *t.canary
	t.canary.Claim = t.claim(vacant.Claim, node, kube.Chosen)
	err := t.writeCanary(ctx)
	if err != nil {
		*t.canary = vacant
	}
	return err
}

func (t *turn) writeCanary(ctx context.Context) error {
	if written, err := t.leases.WriteCanary(ctx, t.canary); err != nil || written {
		return err
	}
	return &reboot.Wait{Reason: reboot.ReasonCanary, For: "another node to try " + t.image.Version + " first", Retry: t.canaryPace()}
}

// canaryPace is the poll interval while waiting for the canary. It grows with the group, because all its nodes
// poll.
func (t *turn) canaryPace() time.Duration {
	size := time.Duration(min(t.lastCensus().Size, 10000))
	return max(t.pace(), min(pollEvery*size/time.Duration(t.MaxUnavailable), 5*time.Minute))
}

// awaitCanary returns nil unless another node has the canary's place.
func (t *turn) awaitCanary(ctx context.Context) error {
	if t.canary == nil || t.canary.Claim.Node == "" || t.isCanary() {
		return nil
	}
	claim := t.canary.Claim
	wait := &reboot.Wait{Reason: reboot.ReasonCanary, Retry: t.canaryPace(), For: fmt.Sprintf("the canary %s to prove %s", claim.Node, t.image.Version)}
	if left := t.canary.Until.Sub(t.Clock()); claim.Stage == kube.Soaking {
		wait.For += ", by staying healthy until " + kube.Timestamp(t.canary.Until)
		wait.Retry = max(wait.Retry, min(left/2, 30*time.Minute))
	}
	if t.age(claim.Since) < suspectAfter {
		return wait
	}
	return cmp.Or(t.checkOnCanary(ctx, claim), error(wait))
}

// checkOnCanary halts the image or frees the canary's place on behalf of a canary that is dead or deleted.
func (t *turn) checkOnCanary(ctx context.Context, claim kube.Claim) error {
	node, err := t.holder(ctx, claim)
	if err != nil {
		return err
	}
	if node == nil {
		if mayHaveBooted(claim) {
			if err := t.excuse(ctx, claim.Node, "its Node was deleted"); err != nil {
				return err
			}
		}
		// Free its slot now, or reclaim would count the same loss again.
		if err := t.freeSlotsOf(ctx, func(c kube.Claim) bool { return c.Node == claim.Node && c.UID == claim.UID }); err != nil {
			return err
		}
	} else {
		ready := kube.Readiness(node)
		dead := ready.Status != corev1.ConditionTrue && t.age(ready.LastTransitionTime.Time) >= recoveryTakes
		absent := node.Labels[kube.LabelClaim] == "" && t.age(claim.Since) >= keptForRetry
		switch {
		case claim.Stage == kube.Soaking && dead && kube.Leaving(node) == "":
			return t.halt(ctx, claim.Image, claim.Node, "its Node turned NotReady during the soak")
		case claim.Stage != kube.Chosen || !dead && !absent:
			return nil
		}
	}
	t.canary.Vacate()
	if err := t.writeCanary(ctx); err != nil {
		return err
	}
	return reboot.Waitf(reboot.ReasonCanary, "another canary: %s has dropped out", claim.Node)
}

// leaveCanary ends a canary's turn that has not succeeded.
func (t *turn) leaveCanary(ctx context.Context, outcome reboot.Outcome) error {
	c := t.canary
	switch {
	case outcome == reboot.NoVerdict && c.Claim.Stage == kube.Chosen:
		return nil
	case outcome == reboot.NoVerdict:
		// The next trial is this node's too, so that no second node meets a bad image.
		c.Claim.Stage, c.Claim.Since = kube.Chosen, t.Clock()
		return t.writeCanary(ctx)
	case outcome == reboot.NodeFault && !slices.Contains(c.Excused, t.Node):
		if err := t.excuse(ctx, t.Node, t.target.Fault); err != nil {
			return err
		}
	}
	c.Vacate()
	return t.writeCanary(ctx)
}

// excuse counts a canary that dropped out without clear fault of the image. After maxExcused of them it halts the
// image.
func (t *turn) excuse(ctx context.Context, node, fault string) error {
	c := t.canary
	if c.Excused = append(c.Excused, node); len(c.Excused) < maxExcused {
		return nil
	}
	why := fmt.Sprintf("it ran on none of %s, though each seemed to be at fault itself", strings.Join(c.Excused, ", "))
	if fault != "" {
		why += ": " + fault
	}
	return t.halt(ctx, t.image, node, why)
}

// soak returns nil once the image has passed or is halted. The first fault only restarts the soak, because it may
// be a power cut and not the image.
func (t *turn) soak(ctx context.Context, fault string) error {
	c, now := t.canary, t.Clock()
	rebooted := c.Claim.Stage == kube.Soaking && c.BootID != t.BootID
	if rebooted {
		fault = "it rebooted"
	}
	wait := func() error {
		return &reboot.Wait{Reason: reboot.ReasonSoak, Retry: 30 * time.Second,
			For: fmt.Sprintf("the end of its soak at %s: no other node takes %s before", kube.Timestamp(c.Until), t.image.Version)}
	}
	switch begun := c.Claim.Stage == kube.Soaking; {
	case t.Soak == 0, begun && fault == "" && now.Sub(c.Claim.Since) >= t.Soak:
		c.Vacate()
		c.Passed = t.Node
		return t.writeCanary(ctx)
	case !begun, fault != "" && c.Warning == "":
		c.Claim.Stage, c.Claim.Since, c.Until, c.BootID, c.Warning = kube.Soaking, now, now.Add(t.Soak), t.BootID, fault
		return cmp.Or(t.writeCanary(ctx), wait())
	case rebooted, fault != "" && now.Sub(c.Claim.Since) >= recoveryTakes:
		if err := t.halt(ctx, t.image, t.Node, "it turned unhealthy during the soak: "+fault); err != nil {
			return err
		}
		c.Vacate()
		return t.writeCanary(ctx)
	}
	return wait()
}
