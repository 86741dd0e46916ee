package kubernetes

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/internal/kubenode"
)

type drainer struct {
	reboot.None
	node    *kubenode.Node
	options reboot.DrainOptions
}

// NewDrainer returns a coordinator for a node whose turn was granted elsewhere. It takes no slot. It waits for the
// other members of etcd, drains the Node, and uncordons it afterwards, except after FellBack. NewDrainer itself
// does not contact the server.
func NewDrainer(config *rest.Config, node string, o reboot.DrainOptions) (reboot.Coordinator, error) {
	n, err := kubenode.New(config, node, "")
	if err != nil {
		return nil, err
	}
	return drainer{node: n, options: o}, nil
}

func (d drainer) Acquire(ctx context.Context, _ reboot.Target) error {
	node, err := d.node.Read(ctx)
	if err != nil {
		return err
	}
	if err := d.node.Admit(ctx, node); err != nil {
		return err
	}
	if err := d.node.BeginTurn(ctx, d.options, func(*kubenode.Fields) {}); err != nil {
		return err
	}
	return d.node.Drain(ctx, d.options)
}

func (d drainer) Release(ctx context.Context, _ reboot.Target, outcome reboot.Outcome) error {
	d.node.EndDrain()
	_, err := d.node.Edit(ctx, func(_ *corev1.Node, f *kubenode.Fields) {
		if outcome != reboot.FellBack {
			f.LetPodsOn()
		}
		f.LetMembersGo()
		f.LetAutoscalersOn()
	})
	return err
}
