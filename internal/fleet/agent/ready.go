package agent

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/machine/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// kubeletCatchesUp is how long a kubelet may take to report after an outage.
const kubeletCatchesUp = 2 * time.Minute

// NodeReady is the health check that a Kubernetes coordinator adds to a trial.
// Each round reads the configuration, which may be mended meanwhile. Only the
// API server's own word counts against the image.
func NodeReady(load func(etc string) (config.Config, error), bootID func() (string, error)) health.Check {
	var fairFrom atomic.Int64 // an uptime; a round that timed out may still run
	return health.Check{Name: "kubernetes-node", Run: func(ctx context.Context) error {
		c, err := load("")
		if err != nil {
			// The node's own files have passed an earlier check, so this is the cluster's.
			return &health.Failure{Output: err.Error(), Reason: state.NodeFault}
		}
		if !c.Reboot.Coordinator.UsesKubernetes() {
			return nil
		}
		c.ApplyProxy()
		own, err := ownNode(c.Reboot.Kubernetes, bootID)
		if err != nil {
			return err
		}
		node, err := own.GetNode(ctx, own.Name)
		switch {
		case err == nil && own.NotReady(node) == "":
			return nil
		case err == nil:
			err = errors.New("waiting for " + own.NotReady(node))
		case !apierrors.IsNotFound(err):
			fairFrom.Store(int64(live.Uptime() + kubeletCatchesUp))
		}
		if int64(live.Uptime()) < fairFrom.Load() {
			return &health.Failure{Output: err.Error(), Reason: state.NoVerdict}
		}
		return err
	}}
}

func ownNode(k config.Kubernetes, bootID func() (string, error)) (own kube.Node, err error) {
	cluster, name, err := locate(k)
	if err != nil {
		return own, err
	}
	if own.Client, err = kube.NewClient(cluster); err != nil {
		return own, err
	}
	own.Name = name
	own.BootID, err = bootID()
	return own, err
}
