package agent

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// noteForSoak records what works before the drain. A canary is compared with that, because it soaks with its pods
// back. The trial itself is compared with what works at arming, because the node is still drained then.
func (s *step) noteForSoak(ctx context.Context) {
	if s.Turn.Coordinator == config.CoordinatorKubernetes && s.settings().Kubernetes.Soak > 0 {
		// If this fails, noteFailing tries again.
		s.Turn.Working, _ = s.Node.Host.Health.Working(ctx)
	}
}

// noteFailing records a health check that already fails before the reboot, so that the image is not blamed for it.
func (s *step) noteFailing(ctx context.Context) {
	t := s.Turn
	if !t.keepsOthersWaiting() {
		return
	}
	if t.Working.Duties == nil {
		s.noteForSoak(ctx)
	}
	t.Failing = ""
	if failure := s.observe(ctx, withoutCluster(state.Arming{})); failure != nil {
		t.Failing = failure.Name
	}
}

// blame decides whether a failed trial is the fault of the image or of the node.
func (t *turn) blame(d api.Deployment) reboot.Outcome {
	switch {
	case d.Reason == state.NoVerdict && t.Tracked != "":
		return reboot.NoVerdict
	case !d.Reason.BlamesImage(), d.Reason == state.Checks && d.Check != "" && d.Check == t.Failing:
		return reboot.NodeFault
	}
	return reboot.FellBack
}

// fault describes what is wrong, for the coordinator's Release.
func (s *step) fault(ctx context.Context) string {
	t := s.Turn
	if d := s.status.Find(t.Deployment); d != nil && d.State == state.Failed {
		return fmt.Sprintf("%s: %s", d.Reason, d.Message)
	}
	if t.Outcome != reboot.Succeeded || t.Deployment == 0 || s.settings().Kubernetes.Soak == 0 {
		return ""
	}
	failure := s.observe(ctx, t.Working)
	if failure != nil && failure.Name == cluster.Name && failure.Reason != "" {
		// That failure is not the image's fault, but it may hide a later check that is. Check again without the cluster.
		failure = s.observe(ctx, withoutCluster(t.Working))
	}
	if failure != nil && failure.Reason == "" {
		// The check's output may hold a secret. Log it here, and keep it out of Leases and Events.
		logrus.Warn(failure)
		if len(failure.Lines) > 0 {
			return fmt.Sprintf("health check %s failed for %s", failure.Name, text.Some(failure.Lines))
		}
		return fmt.Sprintf("health check %s failed", failure.Name)
	}
	return ""
}

// withoutCluster removes the requirements on the Node and its pods.
func withoutCluster(before state.Arming) state.Arming {
	duties := map[string][]state.Note{}
	maps.Copy(duties, before.Duties)
	duties[cluster.Name], before.Duties = nil, duties
	return before
}

// observe runs the health checks with a long timeout: the agent has a low priority, so they are slow on a busy
// node.
func (s *step) observe(ctx context.Context, before state.Arming) *health.Failure {
	limited, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	if failure := s.Node.Host.Health.Observe(limited, before); ctx.Err() == nil {
		return failure
	}
	return nil
}
