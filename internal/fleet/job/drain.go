package job

import (
	"context"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

// Drain drains a node only if it has to reboot. The controller's own drain would run before every job, even on a
// node that is already upgraded.
type Drain struct {
	drainer reboot.Coordinator
	node    kube.Node
	// Interval is the time between rounds of evictions.
	Interval time.Duration
	// Patience is how long a node whose image is confirmed may take to be Ready.
	Patience time.Duration
}

// DrainOfPod acts as the pod's service account.
func DrainOfPod(node string, o reboot.DrainOptions) (Drain, error) {
	cluster, err := rest.InClusterConfig()
	if err != nil {
		return Drain{}, fault.Usage.Errorf(reason.NoCluster, "--drain needs a pod with a service account: %w", err)
	}
	return NewDrain(cluster, node, o)
}

// NewDrain makes no request. It spares the controller's pods, of which the job's is one.
func NewDrain(cluster *rest.Config, node string, o reboot.DrainOptions) (Drain, error) {
	if node == "" {
		return Drain{}, fault.Usage.Errorf(reason.Usage, "--drain needs the Node's name in SYSTEM_UPGRADE_NODE_NAME")
	}
	if _, err := labels.Parse(o.PodSelector); err != nil {
		return Drain{}, fault.Usage.Errorf(reason.Usage, "--drain-selector: %w", err)
	}
	o.PodSelector = strings.TrimSuffix("!upgrade.cattle.io/controller,"+strings.TrimSpace(o.PodSelector), ",")
	o.DeleteEmptyDirData, o.Patience = true, time.Minute
	drainer, err := kubernetes.NewDrainer(cluster, node, o)
	if err != nil {
		return Drain{}, err
	}
	own, err := ownNode(cluster, node)
	return Drain{drainer, own, 5 * time.Second, 10 * time.Minute}, err
}

// Around has the host stage the image, drains the node if a reboot is needed, and then lets the host continue. A
// node that fell back stays cordoned, so that people can examine it.
func (d Drain) Around(ctx context.Context, request Request, ask func(Request) Answer) Answer {
	staging := request
	staging.StageOnly = true
	answer := ask(staging)
	if answer.Exit == 0 && answer.Result.Outcome != api.Confirmed && answer.Result.Outcome != api.Unchanged {
		if err := d.retry(ctx, func() error { return d.drainer.Acquire(ctx, reboot.Target{}) }); err != nil {
			return Failure(err)
		}
		answer = ask(request)
	}
	outcome := reboot.Succeeded
	if answer.Back {
		outcome = reboot.FellBack
	} else if answer.Exit != 0 {
		return answer
	}
	if answer.Exit == 0 {
		if err := d.awaitReady(ctx); err != nil {
			return Failure(err)
		}
	}
	if err := d.retry(ctx, func() error { return d.drainer.Release(ctx, reboot.Target{}, outcome) }); err != nil {
		return Failure(err)
	}
	return answer
}

// EndFailedTurn ends the turn after a fallback, in a run without --drain. A Plan's prepare step is such a run.
// After a fallback it fails, so the main step, which began the turn, never runs again.
func EndFailedTurn(ctx context.Context, node string) {
	d, err := DrainOfPod(node, reboot.DrainOptions{})
	if err != nil {
		// A pod that cannot reach the cluster has begun no turn.
		return
	}
	if err := d.drainer.Release(ctx, reboot.Target{}, reboot.FellBack); err != nil {
		logrus.Warnf("if this node was drained, etcd's other members may still wait for it: %v", err)
	}
}

// retry keeps trying while the API server is down, since another Plan may be rebooting it.
func (d Drain) retry(ctx context.Context, try func() error) error {
	err := poll(ctx, d.Interval, func() (string, error) {
		switch err := try(); {
		case err == nil:
			return "", nil
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
			return "", fault.Usage.Errorf(reason.NoCluster, "--drain: the Node must exist, and the pod's service account must be allowed to get, list and patch Nodes, as in deploy/plans: %w", err)
		default:
			return "drain: " + err.Error(), nil
		}
	})
	if err != nil && ctx.Err() != nil {
		return fault.Later.Errorf(reason.Drain, "the pod was stopped during the drain: the next run will continue")
	}
	return err
}
