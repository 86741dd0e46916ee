package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/machine/health"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// noteHealth lets the fleet be told later what the image has broken, and what it has not.
func (s *step) noteHealth(ctx context.Context) {
	t := s.Turn
	if !t.keepsOthersWaiting() {
		return
	}
	// If this fails, so does the arming.
	t.Working, _ = s.Node.Machine.Working(ctx)
	t.Failing = ""
	if failure := s.observe(ctx, state.Arming{}); failure != nil {
		t.Failing = failure.Name
	}
}

// blame says whose fault a failed trial is.
func (t *turn) blame(d api.Deployment) reboot.Outcome {
	switch {
	case d.Reason == state.NoVerdict && t.Tracked != "":
		return reboot.NoVerdict
	case !d.Reason.BlamesImage(), d.Reason == state.Checks && d.Check != "" && d.Check == t.Failing:
		return reboot.NodeFault
	}
	return reboot.FellBack
}

// fault is what the coordinator is told at the release.
func (s *step) fault(ctx context.Context) string {
	t := s.Turn
	if d := s.status.Find(t.Deployment); d != nil && d.State == state.Failed {
		return fmt.Sprintf("%s: %s", d.Reason, d.Message)
	}
	if t.Outcome != reboot.Succeeded || t.Deployment == 0 || s.settings().Kubernetes.Soak == 0 {
		return ""
	}
	if failure := s.observe(ctx, t.Working); failure != nil && failure.Reason == "" {
		// What the check printed may hold a secret, and this goes into Leases and Events.
		logrus.Warn(failure)
		return fmt.Sprintf("health check %s failed", failure.Name)
	}
	return ""
}

// observe allows for the agent's low priority, under which checks are slow on a busy node.
func (s *step) observe(ctx context.Context, before state.Arming) *health.Failure {
	limited, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	if failure := s.Node.Machine.Observe(limited, before); ctx.Err() == nil {
		return failure
	}
	return nil
}
