package agent

import (
	"context"
	"slices"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// review updates the turn after whatever has happened since the last step: a reboot, a command, a new
// configuration or a moved tag.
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
		// The power failed before arming. The node may still hold the turn, but must ask the coordinator again.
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
		// Whoever paused tracking now decides what boots next, so do not disarm.
		t.Armed = false
		return true, s.end(reboot.Cancelled)
	case t.Tracked != "" && s.abandoned(ctx):
		return true, s.end(reboot.Cancelled)
	case t.Phase == queued:
		return false, nil
	}
	settings := s.settings()
	if t.Coordinator != settings.Coordinator || !settings.Schedule.Open(s.Clock()) {
		return true, s.requeue()
	}
	return false, nil
}

// awaitVerdict returns a wait while a trial runs. Another unit confirms or fails the trial.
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

// outcome says how the turn ended. It returns "" if the reboot has not happened yet.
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
	// The deployment is gone. The quarantine shows whether it failed first.
	if t.BootID != s.BootID && slices.ContainsFunc(s.status.Quarantine, func(q api.Quarantine) bool { return q.Digest == t.Digest }) {
		return reboot.FellBack
	}
	return reboot.Cancelled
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
