// Package kubernetes coordinates reboots through the API server alone, with no
// operator and no custom resource. Leases admit a few nodes of each group at a
// time, and an image that fails on one node is halted for all.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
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
	node   *kubenode.Node
	leases kube.Leases
}

// New makes no request.
func New(config *rest.Config, o Options) (reboot.Coordinator, error) {
	o.Namespace, o.Group, o.MaxUnavailable = cmp.Or(o.Namespace, "osupgrade"), cmp.Or(o.Group, "default"), max(o.MaxUnavailable, 1)
	if o.Clock == nil {
		o.Clock = time.Now
	}
	node, err := kubenode.New(config, o.Node, o.BootID)
	if err != nil {
		return nil, err
	}
	for _, group := range append([]string{o.Group}, o.After...) {
		if faults := append(validation.IsValidLabelValue(group), validation.IsDNS1123Subdomain(group)...); len(faults) > 0 {
			return nil, fmt.Errorf("group %q: %s", group, strings.Join(faults, "; "))
		}
	}
	return &coordinator{Options: o, node: node, leases: node.LeasesIn(o.Namespace)}, nil
}

func (c *coordinator) Acquire(ctx context.Context, target reboot.Target) error {
	// A node halts its image before it frees its slot. Whoever sees the slot
	// free in this one list therefore sees the halt.
	slots, halts, err := c.leases.Read(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(halts, func(h kube.Halt) bool { return stops(h, target) }); i >= 0 {
		return c.waitOutHalt(ctx, slots, halts[i])
	}
	if i := slices.IndexFunc(slots, c.holds); i >= 0 {
		err = c.keepSlot(ctx, slots[i])
	} else {
		err = c.takeSlot(ctx, slots, target)
	}
	if err != nil {
		return err
	}
	if _, err := c.node.Edit(ctx, func(node *corev1.Node, f *kubenode.Fields) { f.CordonUnlessCordoned(node) }); err != nil {
		return err
	}
	return c.node.Drain(ctx, c.Drain)
}

// stops matches as a node's quarantine does, so another compression of the
// image is stopped too.
func stops(h kube.Halt, t reboot.Target) bool {
	return t.Digest != "" && t.Digest == h.Digest || t.ConfigDigest != "" && t.ConfigDigest == h.ConfigDigest
}

// waitOutHalt gives up any slot that the node holds, even in the middle of a drain.
func (c *coordinator) waitOutHalt(ctx context.Context, slots []kube.Slot, halt kube.Halt) error {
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
		halt := kube.Halt{Version: target.Version, Digest: target.Digest, ConfigDigest: target.ConfigDigest, Node: c.Node, Since: c.Clock()}
		if err := c.leases.Halt(ctx, halt); err != nil {
			return err
		}
	}
	c.node.EndDrain()
	var notReady error
	_, err := c.node.Edit(ctx, func(node *corev1.Node, f *kubenode.Fields) {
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
	return c.releaseSlots(ctx)
}

func (c *coordinator) Report(ctx context.Context, status reboot.Status) error {
	return c.node.Report(ctx, status, func(_ *corev1.Node, f *kubenode.Fields) { f.Labels[kube.LabelGroup] = c.Group })
}
