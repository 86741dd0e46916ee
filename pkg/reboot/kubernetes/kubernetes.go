// Package kubernetes coordinates reboots through the API server alone, with no
// operator and no custom resource. Leases admit one canary for each image, and
// then a few nodes of each group at a time. An image that fails on one node is
// halted for all.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
)

// Options place a node in its fleet.
type Options struct {
	// Node is the name of this machine's Node.
	Node string
	// BootID is the running kernel's boot id. It distinguishes a Ready condition of this boot from a stale one.
	BootID string
	// Namespace holds the Leases; "osupgrade" if empty.
	Namespace string
	// The nodes of a Group share MaxUnavailable slots. The defaults are "default" and 1.
	Group          string
	MaxUnavailable int
	// After lists the groups that upgrade before this one.
	After []string
	// Soak is how long a canary must stay healthy before other nodes follow.
	Soak  time.Duration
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

// New creates the coordinator. It does not contact the server.
func New(config *rest.Config, o Options) (reboot.Coordinator, error) {
	o.Namespace, o.Group, o.MaxUnavailable = cmp.Or(o.Namespace, "osupgrade"), cmp.Or(o.Group, "default"), max(o.MaxUnavailable, 1)
	if o.Clock == nil {
		o.Clock = time.Now
	}
	node, err := kubenode.New(config, o.Node, o.BootID)
	if err != nil {
		return nil, err
	}
	node.Clock = o.Clock
	for _, group := range append([]string{o.Group}, o.After...) {
		if faults := append(validation.IsValidLabelValue(group), validation.IsDNS1123Subdomain(group)...); len(faults) > 0 {
			return nil, fmt.Errorf("group %q: %s", group, strings.Join(faults, "; "))
		}
	}
	leases := node.LeasesIn(o.Namespace)
	leases.Writer = o.Node
	return &coordinator{Options: o, node: node, leases: leases}, nil
}

func (c *coordinator) Report(ctx context.Context, status reboot.Status) error {
	return c.node.Report(ctx, status, func(_ *corev1.Node, f *kubenode.Fields) { f.Labels[kube.LabelGroup] = c.Group })
}
