package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// review holds the turn against what has happened to the node meanwhile: a
// reboot, a command, a new configuration or a moved tag.
func (s *step) review(ctx context.Context) (moved bool, err error) {
	t := s.Turn
	if t.Phase == releasing || t.Phase == rebooting && t.BootID == s.BootID {
		return false, nil
	}
	if err := s.awaitVerdict(); err != nil {
		return false, err
	}
	if outcome := s.outcome(); outcome != "" {
		return true, s.end(outcome)
	}
	switch {
	case t.BootID != s.BootID:
		// The power failed before the arming. The turn may still be ours, but
		// the coordinator has to say so.
		t.BootID = s.BootID
		if t.Phase != queued {
			t.Phase = asking
		}
		return true, s.save()
	case s.Requested != nil && s.Requested.Deployment == t.Deployment:
		t.Tracked, t.ConfigFile, t.Setback, s.Requested = "", s.Requested.ConfigFile, nil, nil
		return true, s.save()
	case s.Requested != nil:
		return true, s.end(reboot.Cancelled)
	case t.Tracked != "" && s.status.Tracking.Paused:
		// Whoever paused it has taken charge of what boots next.
		t.Armed = false
		return true, s.end(reboot.Cancelled)
	case t.Tracked != "" && s.abandoned(ctx):
		return true, s.end(reboot.Cancelled)
	case t.Phase == queued:
		return false, nil
	}
	settings := s.settings()
	if t.Coordinator != settings.Coordinator || !settings.Schedule.Open(s.Clock()) {
		return true, s.putBack()
	}
	return false, nil
}

// awaitVerdict waits while a trial runs. Another unit confirms it or fails it.
func (s *step) awaitVerdict() error {
	switch {
	case s.booted.State == state.Trial:
		for _, w := range s.status.Waiting {
			if reboot.Reason(w.Reason) == ReasonCheck {
				return reboot.Waitf(ReasonCheck, "%s", w.For)
			}
		}
		return reboot.Waitf(ReasonCheck, "the health checks of %s", s.booted.Version)
	case s.booted.State == state.Failed && s.Turn != nil && s.Turn.Deployment == s.booted.ID:
		return reboot.Waitf(ReasonReboot, "a reboot out of %s, which has failed", s.booted.Version)
	}
	return nil
}

// outcome is "" while the reboot is still to come.
func (s *step) outcome() reboot.Outcome {
	t := s.Turn
	switch d := s.status.Find(t.Deployment); {
	case t.Deployment == 0 && t.BootID == s.BootID:
		return ""
	case t.Deployment == 0, d != nil && d.State == state.Good:
		return reboot.Succeeded
	case d != nil && d.State == state.Failed:
		return t.blame(*d)
	case d != nil:
		return ""
	}
	// It was replaced, perhaps after it had failed.
	if t.BootID != s.BootID && slices.ContainsFunc(s.status.Quarantine, func(q api.Quarantine) bool { return q.Digest == t.Digest }) {
		return reboot.FellBack
	}
	return reboot.Cancelled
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
	if failure := s.Node.Machine.Observe(ctx, t.Working); failure != nil && failure.Reason == "" {
		return failure.Error()
	}
	return ""
}

// pending is the staged or armed deployment that is yet to boot, or nil.
func (s *step) pending() *api.Deployment {
	for _, d := range s.status.Deployments {
		if d.ID != s.booted.ID && (d.State == state.Staged || d.State == state.Trial) {
			return &d
		}
	}
	return nil
}
