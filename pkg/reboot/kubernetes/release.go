package kubernetes

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
)

func (c *coordinator) Release(ctx context.Context, target reboot.Target, outcome reboot.Outcome) error {
	t, err := c.read(ctx, target)
	if err != nil {
		return err
	}
	if outcome == reboot.FellBack && target.Digest != "" && !t.wasResumed() {
		leaving, err := t.isLeaving(ctx)
		if leaving {
			// Removing a Node also removes its pods and credentials, which fails any trial. Do not blame the image.
			outcome = reboot.NodeFault
		} else if err == nil {
			err = c.halt(ctx, t.image, c.Node, target.Fault)
		}
		if err != nil {
			return err
		}
	}
	c.node.EndDrain()
	switch {
	case t.isCanary() && outcome == reboot.Succeeded:
		return t.prove(ctx)
	case t.isCanary():
		// This does not wait for the Node, which a fault may keep NotReady.
		err = t.leaveCanary(ctx, outcome)
	case target.Digest == "" && outcome == reboot.Cancelled:
		err = c.leaveAllCanaries(ctx)
	}
	if err != nil {
		return err
	}
	return t.returnToService(ctx, outcome != reboot.Cancelled, false)
}

// wasResumed reports whether a person has lifted the halt for this node's failure.
func (t *turn) wasResumed() bool {
	return t.slot != nil && t.slot.Claim.Stage == kube.Resumed && t.slot.Claim.Same(t.image)
}

// prove returns the canary to service and soaks it there, because an image shows its faults under load.
func (t *turn) prove(ctx context.Context) error {
	if t.slot != nil {
		if err := t.returnToService(ctx, true, true); err != nil {
			return err
		}
	}
	node, err := t.node.Read(ctx)
	if err != nil {
		return err
	}
	if kube.Leaving(node) != "" {
		t.target.Fault = "its Node " + kube.Leaving(node)
		if err := t.leaveCanary(ctx, reboot.NodeFault); err != nil {
			return err
		}
		return t.returnToService(ctx, false, false)
	}
	fault := t.target.Fault
	if what := t.node.NotReady(node); what != "" {
		fault = cmp.Or(fault, "it waits for "+what)
	}
	t.canary.Claim.UID = node.UID
	if err := t.soak(ctx, fault); err != nil {
		return err
	}
	return t.returnToService(ctx, false, false)
}

// returnToService uncordons the node, and then frees its slots.
func (t *turn) returnToService(ctx context.Context, whenReady, stillCanary bool) error {
	var notReady error
	_, err := t.node.Edit(ctx, func(node *corev1.Node, f *kubenode.Fields) {
		if notReady = nil; whenReady {
			notReady = t.node.Ready(node)
		}
		if notReady != nil {
			return
		}
		f.LetPodsOn()
		f.LetMembersGo()
		// Keep autoscalers off a canary during its soak. It was just drained, so they would remove it first.
		if !stillCanary {
			f.LetAutoscalersOn()
			delete(f.Labels, kube.LabelClaim)
		}
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if notReady != nil {
		return notReady
	}
	if whenReady && t.slot != nil {
		// A node has come back, so reset the count of nodes that were lost in a row.
		t.slot.Lost = kube.Lost{}
	}
	return t.freeSlotsOf(ctx, func(c kube.Claim) bool { return c.Node == t.Node })
}

// freeSlotsOf looks in all groups, since a node's may have changed with the upgrade.
func (t *turn) freeSlotsOf(ctx context.Context, holder func(kube.Claim) bool) error {
	for {
		i := slices.IndexFunc(t.board.Slots, func(s kube.Slot) bool { return holder(s.Claim) })
		if i < 0 {
			return nil
		}
		t.board.Slots[i].Claim = kube.Claim{}
		freed, err := t.leases.WriteSlot(ctx, &t.board.Slots[i])
		if err == nil && !freed {
			t.board, err = t.leases.ReadFor(ctx, t.image)
		}
		if err != nil {
			return err
		}
	}
}

// leaveAllCanaries frees every canary's place that this node holds. It is for a node that has lost the record of
// its turn.
func (c *coordinator) leaveAllCanaries(ctx context.Context) error {
	board, err := c.leases.Read(ctx)
	for _, canary := range board.Canaries {
		if err == nil && canary.Claim.Node == c.Node {
			canary.Vacate()
			_, err = c.leases.WriteCanary(ctx, &canary)
		}
	}
	return err
}
