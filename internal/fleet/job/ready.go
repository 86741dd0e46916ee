package job

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/live"
)

// ownNode is the Node that the pod runs on. They share a kernel, and so a boot id.
func ownNode(cluster *rest.Config, name string) (node kube.Node, err error) {
	node.Name = name
	if node.BootID, err = live.BootID(); err == nil {
		node.Client, err = kube.NewClient(cluster)
	}
	return node, err
}

// awaitReady asks the cluster whether the Node is Ready. The host's confirmation is not enough: the Node may have
// failed since, or the host may have had no access to the cluster.
func (d Drain) awaitReady(ctx context.Context) error {
	var what string
	deadline := time.Now().Add(d.Patience)
	err := d.retry(ctx, func() error {
		node, err := d.node.GetNode(ctx, d.node.Name)
		if err != nil {
			return err
		}
		if what = d.node.NotReady(node); what != "" && time.Now().Before(deadline) {
			return fault.Later.Errorf(reason.Node, "waiting for %s", what)
		}
		return nil
	})
	if err == nil && what != "" {
		return fault.Later.Errorf(reason.Node, "the node is not back in service, and keeps any cordon: the job waited %s for %s", d.Patience, what)
	}
	return err
}
