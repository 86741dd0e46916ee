// Package flatcar is the agent's side of the protocol that the Flatcar and
// Container Linux update operators speak through a Node's labels and annotations.
package flatcar

import (
	"cmp"
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
)

const (
	defaultPrefix = "flatcar-linux-update.v1.flatcar-linux.net/"

	rebootNeeded      = "reboot-needed"
	rebootInProgress  = "reboot-in-progress"
	madeUnschedulable = "agent-made-unschedulable"
	rebootOK          = "reboot-ok"
	rebootPaused      = "reboot-paused"
	beforeReboot      = "before-reboot"
	afterReboot       = "after-reboot"
)

// Options name the node and its operator.
type Options struct {
	// Node is the name of this machine's Node.
	Node string
	// BootID is the running kernel's boot id. It distinguishes a Ready condition of this boot from a stale one.
	BootID string
	// Prefix starts the operator's keys. The default is Flatcar's. The Container Linux operator uses
	// "container-linux-update.v1.coreos.com/".
	Prefix string
	// Group is shown as a label, and means nothing to the operator.
	Group string
	Drain reboot.DrainOptions
}

type coordinator struct {
	reboot.None
	Options
	node *kubenode.Node
}

// New creates the coordinator. It does not contact the server.
func New(config *rest.Config, o Options) (reboot.Coordinator, error) {
	o.Prefix, o.Group = cmp.Or(o.Prefix, defaultPrefix), cmp.Or(o.Group, "default")
	node, err := kubenode.New(config, o.Node, o.BootID)
	if err != nil {
		return nil, err
	}
	return &coordinator{Options: o, node: node}, nil
}

// isTrue accepts only "true", as the operator does.
func (c *coordinator) isTrue(values map[string]string, key string) bool {
	return values[c.Prefix+key] == "true"
}

// setRequest sets both keys in one write: if the operator sees both false while
// its reboot-ok is true, it takes the reboot for finished.
func (c *coordinator) setRequest(f *kubenode.Fields, needed, inProgress bool) {
	f.Labels[c.Prefix+rebootNeeded] = strconv.FormatBool(needed)
	f.Annotations[c.Prefix+rebootNeeded] = strconv.FormatBool(needed)
	f.Annotations[c.Prefix+rebootInProgress] = strconv.FormatBool(inProgress)
}

func (c *coordinator) Acquire(ctx context.Context, _ reboot.Target) error {
	var wait error
	node, err := c.node.Edit(ctx, func(node *corev1.Node, f *kubenode.Fields) {
		switch ok := c.isTrue(node.Annotations, rebootOK); {
		case !ok:
			c.setRequest(f, true, false)
			wait = c.waitForGrant(node)
		case !c.isTrue(node.Annotations, rebootNeeded):
			// This reboot-ok is left from the previous reboot. Using it would skip the operator's checks, and could cause a
			// reboot loop.
			c.setRequest(f, false, false)
			wait = c.waitForClose(node)
		default:
			c.setRequest(f, true, true)
			wait = nil
		}
	})
	if err := cmp.Or(err, wait); err != nil {
		return err
	}
	if err := c.node.Admit(ctx, node); err != nil {
		return err
	}
	noteCordon := func(f *kubenode.Fields) { f.Annotations[c.Prefix+madeUnschedulable] = strconv.FormatBool(f.Cordon) }
	if err := c.node.BeginTurn(ctx, c.Drain, noteCordon); err != nil {
		return err
	}
	return c.node.Drain(ctx, c.Drain)
}

func (c *coordinator) Release(ctx context.Context, target reboot.Target, outcome reboot.Outcome) error {
	if outcome == reboot.FellBack {
		return reboot.Waitf(reboot.ReasonHeld, "`osupgrade repair --release`: %s failed here, and this node keeps the operator waiting so that no other tries it", target.Version)
	}
	c.node.EndDrain()
	var wait error
	_, err := c.node.Edit(ctx, func(node *corev1.Node, f *kubenode.Fields) { wait = c.finish(node, f, outcome) })
	if apierrors.IsNotFound(err) {
		return nil
	}
	return cmp.Or(err, wait)
}

func (c *coordinator) finish(node *corev1.Node, f *kubenode.Fields, outcome reboot.Outcome) error {
	rebooted := outcome != reboot.Cancelled
	if err := c.node.Ready(node); rebooted && err != nil {
		return err
	}
	if outcome == reboot.NoVerdict {
		// Keep the reboot request, so that the operator lets no other node try the image.
		f.EndTurn()
		return nil
	}
	c.setRequest(f, false, false)
	if rebooted && c.isTrue(node.Annotations, rebootOK) {
		return c.waitForClose(node)
	}
	f.EndTurn()
	f.Annotations[c.Prefix+madeUnschedulable] = "false"
	return nil
}

func (c *coordinator) Report(ctx context.Context, s reboot.Status) error {
	return c.node.Report(ctx, s, func(node *corev1.Node, f *kubenode.Fields) {
		kube.Set(f.Labels, c.Prefix+"id", kube.LabelValue(s.OS))
		kube.Set(f.Labels, c.Prefix+"version", kube.LabelValue(s.Version))
		kube.Set(f.Labels, c.Prefix+"group", kube.LabelValue(c.Group))
		kube.Set(f.Annotations, c.Prefix+"new-version", f.Annotations[kube.AnnotationNextVersion])
		f.Annotations[c.Prefix+"status"] = "UPDATE_STATUS_" + updateStatus(s)
		if !s.Checked.IsZero() {
			f.Annotations[c.Prefix+"last-checked-time"] = strconv.FormatInt(s.Checked.Unix(), 10)
		}
		if _, set := node.Annotations[c.Prefix+rebootNeeded]; !set {
			c.setRequest(f, false, false)
		}
	})
}

// updateStatus gives the state in update_engine's words.
func updateStatus(s reboot.Status) string {
	switch {
	case s.State == reboot.Staging:
		return "DOWNLOADING"
	case s.State == reboot.RolledBack, s.State == reboot.Failing:
		return "REPORTING_ERROR_EVENT"
	case s.NextVersion != "":
		return "UPDATED_NEED_REBOOT"
	}
	return "IDLE"
}
