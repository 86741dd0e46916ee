// Package kubernetes coordinates reboots through the API server alone, with no
// operator and no custom resource. Leases admit a few nodes of each group at a
// time, and an image that fails on one node is halted for all.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/kube"
	"github.com/osupgrade/osupgrade/internal/rollout"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Options place a node in its fleet.
type Options struct {
	// Node is the name of this machine's Node.
	Node string
	// BootID is the running kernel's. It tells a fresh Ready from a stale one.
	BootID string
	// Namespace holds the Leases; "osupgrade" if empty.
	Namespace string
	// Group shares MaxUnavailable slots; "default" and 1 if unset.
	Group          string
	MaxUnavailable int
	// After lists the groups that upgrade before this one.
	After []string
	Drain reboot.DrainOptions
	// Clock is time.Now if nil. No lock depends on it.
	Clock func() time.Time
}

type coordinator struct {
	reboot.None
	Options
	node  *kube.Node
	board rollout.Board
}

// New makes no request.
func New(config *rest.Config, o Options) (reboot.Coordinator, error) {
	o.Namespace, o.Group, o.MaxUnavailable = cmp.Or(o.Namespace, "osupgrade"), cmp.Or(o.Group, "default"), max(o.MaxUnavailable, 1)
	if o.Clock == nil {
		o.Clock = time.Now
	}
	if o.Node == "" {
		return nil, errors.New("the Node's name is missing")
	}
	for _, group := range append([]string{o.Group}, o.After...) {
		if faults := append(validation.IsValidLabelValue(group), validation.IsDNS1123Subdomain(group)...); len(faults) > 0 {
			return nil, fmt.Errorf("group %q: %s", group, strings.Join(faults, "; "))
		}
	}
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &coordinator{
		Options: o,
		node:    &kube.Node{Client: client, Name: o.Node, BootID: o.BootID},
		board:   rollout.NewBoard(client, o.Namespace),
	}, nil
}

func (c *coordinator) Acquire(ctx context.Context, target reboot.Target) error {
	// A node halts its image before it frees its slot. Whoever sees the slot
	// free in this one list therefore sees the halt.
	slots, halts, err := c.board.Read(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(halts, func(h rollout.Halt) bool { return h.Stops(target) }); i >= 0 {
		return c.yield(ctx, slots, halts[i])
	}
	if i := slices.IndexFunc(slots, c.holds); i >= 0 {
		err = c.keepSlot(ctx, slots[i])
	} else {
		err = c.takeSlot(ctx, slots, target)
	}
	if err != nil {
		return err
	}
	if _, err := c.node.Edit(ctx, func(node *corev1.Node, f *kube.Fields) { f.CordonUnlessCordoned(node) }); err != nil {
		return err
	}
	return c.node.Drain(ctx, c.Drain)
}

// yield steps back from a halted image, also from the middle of a drain.
func (c *coordinator) yield(ctx context.Context, slots []rollout.Slot, halt rollout.Halt) error {
	if slices.ContainsFunc(slots, c.holds) {
		if err := c.Release(ctx, reboot.Target{}, reboot.Cancelled); err != nil {
			return err
		}
	}
	return &reboot.Wait{
		Reason: reboot.ReasonHalted,
		For:    fmt.Sprintf("another image, or `osupgrade fleet resume`: %s failed on node %s", halt.Version, halt.Node),
		Retry:  haltedRetry,
	}
}

func (c *coordinator) Release(ctx context.Context, target reboot.Target, outcome reboot.Outcome) error {
	if outcome == reboot.FellBack && target.Digest != "" {
		if err := c.board.Halt(ctx, target, c.Node, c.Clock()); err != nil {
			return err
		}
	}
	c.node.EndDrain()
	var notReady error
	_, err := c.node.Edit(ctx, func(node *corev1.Node, f *kube.Fields) {
		if outcome != reboot.Cancelled {
			notReady = c.node.Ready(node)
		}
		f.Cordon = f.Cordon && notReady != nil
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if notReady != nil {
		return notReady
	}
	return c.freeSlots(ctx)
}

func (c *coordinator) Report(ctx context.Context, status reboot.Status) error {
	return c.node.Report(ctx, status, func(_ *corev1.Node, f *kube.Fields) { f.Labels[kube.LabelGroup] = c.Group })
}
