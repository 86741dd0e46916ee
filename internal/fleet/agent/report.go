package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// The agent's own reasons to wait. Package reboot has those of the coordinators.
const (
	ReasonWindow reboot.Reason = "window"
	ReasonAge    reboot.Reason = "age"
	ReasonCheck  reboot.Reason = "check"
	ReasonReboot reboot.Reason = "reboot"
	ReasonImage  reboot.Reason = "image"
	ReasonConfig reboot.Reason = "config"
	ReasonBusy   reboot.Reason = "busy"
	ReasonError  reboot.Reason = "error"
)

// Report describes what the agent is doing.
type Report struct {
	reboot.Status
	// For completes "waiting for ...", when Reason is set.
	For string
	// Pending is the time since which a reboot has been due, or zero.
	Pending time.Time
	// Faults counts the faults that `osupgrade status` lists.
	Faults int
	// HeldBack and SetAside count the entries that status lists under those names.
	HeldBack, SetAside int
	// Err is the error or wait that stopped the step.
	Err error
	// Next is how long the agent may sleep, unless the node changes.
	Next time.Duration
}

// shown remembers what was last reported, to avoid repeating it.
type shown struct {
	last Report
	// status was last sent to the coordinator, at the time sent.
	status reboot.Status
	sent   time.Time
	err    error
}

// The status is sent again this often, so that a Node that was deleted and registered again gets its labels back.
const refreshEvery = time.Hour

// publish reports the end of a step, given what stopped it.
func (s *step) publish(ctx context.Context, err error) Report {
	r := s.baseReport()
	if err == nil {
		s.describeRest(&r)
	} else {
		s.describeWait(&r, err)
	}
	if ctx.Err() != nil {
		return r
	}
	r = s.tell(ctx, r)
	if s.polls() && s.followsTag() {
		r.Next = min(r.Next, max(s.tracking.due.Sub(s.Clock()), time.Second))
	}
	if s.shown.err != nil {
		r.Next = min(r.Next, pause(s.shown.err, time.Hour))
	}
	return r
}

// announce reports a state before an action that takes long or ends the process.
func (s *step) announce(ctx context.Context, state reboot.State, message string) {
	if s.Turn != nil && s.asked.question == s.Turn.question() {
		// The action was refused last time, so keep reporting that wait.
		return
	}
	r := s.baseReport()
	r.State, r.Message = state, message
	s.tell(ctx, r)
}

func (s *step) baseReport() Report {
	r := Report{Faults: len(s.status.Faults), HeldBack: s.booted.HeldBack, SetAside: len(s.status.SetAside), Next: refreshEvery}
	r.OS, r.Version, r.Digest, r.Checked = s.OS, s.booted.Version, s.booted.Digest, s.tracking.checked
	if s.status.Degraded != "" {
		r.Faults++
	}
	if d := s.pending(); d != nil {
		r.NextVersion, r.Changes = d.Version, d.Summary
	}
	if s.Turn != nil {
		r.Pending = s.Turn.Began
	}
	return r
}

func (s *step) describeRest(r *Report) {
	paused := "tracking is paused: `osupgrade upgrade` with no image resumes it"
	if s.status.Tracking.Reason == api.PausedByMenu {
		paused = "this system was chosen in GRUB's menu, so " + paused
	}
	t, newest := s.tracking, s.status.Deployments[0]
	err := cmp.Or(t.findErr, t.err)
	switch {
	case s.polls() && s.Clock().Before(s.oldEnough()):
		r.State = reboot.Waiting
		r.wait(ReasonAge, fmt.Sprintf("%s (%s) to reach minAge, at %s", s.Seen.Image, s.Seen.Resolved, s.oldEnough().Format(time.RFC3339)))
	case newest.State == state.Failed && (!t.current || s.status.Tracking.Paused):
		r.State, r.Message = reboot.RolledBack, fmt.Sprintf("%s failed (%s): %s", newest.Version, newest.Reason, newest.Message)
		if s.status.Tracking.Paused {
			r.Message += "; " + paused
		} else if err != nil && !errors.Is(err, fault.FailedBefore) {
			r.waitOut(err)
		}
	case s.status.Tracking.Paused:
		r.State, r.Message = reboot.Paused, paused
	case s.status.Degraded != "":
		r.State, r.Message = reboot.Failing, "the node runs without its data partition: "+s.status.Degraded
	case err != nil && s.follows():
		r.State = reboot.Failing
		r.waitOut(err)
	default:
		r.State = reboot.Idle
	}
	r.Err = err
}

func (r *Report) waitOut(err error) {
	if errors.Is(err, fault.Refused) || errors.Is(err, fault.FailedBefore) {
		r.wait(ReasonImage, "another image: "+err.Error())
	} else {
		r.wait(ReasonError, "another try, after: "+err.Error())
	}
}

func (r *Report) wait(reason reboot.Reason, what string) {
	r.Reason, r.For = reason, text.Line(text.Clip(what, 900))
	r.Message = "waiting for " + r.For
}

func (s *step) describeWait(r *Report, err error) {
	r.Err, r.State = err, reboot.Waiting
	if wait, ok := errors.AsType[*reboot.Wait](err); ok {
		r.wait(wait.Reason, wait.For)
	} else if lock.IsBusy(err) {
		r.wait(ReasonBusy, "another run of osupgrade to finish")
	} else {
		r.wait(ReasonError, "another try, after: "+err.Error())
	}
	switch t := s.Turn; {
	case r.Reason == ReasonCheck:
		r.State = reboot.Confirming
	case t == nil && r.Reason == ReasonBusy:
	case t == nil:
		r.State = reboot.Failing
	case t.Outcome == reboot.FellBack, t.Outcome == reboot.NodeFault, t.Outcome == reboot.NoVerdict,
		s.booted.State == state.Failed && t.Deployment == s.booted.ID:
		r.State = reboot.RolledBack
	case t.Outcome == reboot.Succeeded:
		r.State = reboot.Confirming
	case t.Phase == draining:
		r.State = reboot.Draining
	case t.Phase == rebooting && r.Reason == ReasonReboot && s.Clock().Sub(t.Granted) < time.Minute:
		r.State, r.Reason, r.For, r.Message = reboot.Rebooting, "", "", s.rebootMessage()
	case t.Phase == rebooting:
		r.State = reboot.Rebooting
	}
	if timed, ok := errors.AsType[timedWait](err); ok {
		r.Next = min(r.Next, timed.left+spread(0, 15*time.Second))
	} else if s.hasCachedAnswer() {
		r.Next = s.asked.until.Sub(s.Clock())
	} else {
		r.Next = pause(err, 0)
	}
}

func (s *step) rebootMessage() string {
	if s.Turn.Deployment == 0 {
		return "rebooting"
	}
	return "rebooting into " + s.Turn.Version
}

// tell publishes the report on the node, and sends it to the coordinator if it has changed.
func (s *step) tell(ctx context.Context, r Report) Report {
	if s.shown.last.State == "" {
		// The wait may have begun before this process started. Keep its start time.
		for _, w := range s.status.Waiting {
			if reboot.Reason(w.Reason) == r.Reason {
				r.Since = w.Since
			}
		}
	}
	r = s.show(r)
	if now := s.Clock(); hasChanged(r.Status, s.shown.status) || s.shown.err != nil || now.Sub(s.shown.sent) >= refreshEvery {
		err := s.use(func(c reboot.Coordinator) error { return c.Report(ctx, r.Status) })
		if err != nil && s.shown.err == nil {
			logrus.Warnf("the fleet cannot see this node's status: %v", err)
		}
		s.shown.status, s.shown.sent, s.shown.err = r.Status, now, err
	}
	return r
}

// hasChanged reports whether the status is worth sending. It ignores who holds the lock, which changes at each poll.
func hasChanged(now, told reboot.Status) bool {
	if now.Reason == reboot.ReasonLock {
		now.Message = told.Message
	}
	return now != told
}

func (a *Agent) show(r Report) Report {
	if last := a.shown.last; last.Reason == r.Reason && (last.State == r.State || r.Reason != "") {
		r.Since = last.Since
	}
	if r.Since.IsZero() {
		r.Since = a.Clock()
	}
	r.Message = text.Line(r.Message)
	a.shown.last = r
	a.Show(r)
	return r
}

// Stall reports that the agent cannot take a step at all.
func (a *Agent) Stall(reason reboot.Reason, what string, err error) Report {
	r := a.shown.last
	r.State, r.Since, r.Err, r.Next = reboot.Failing, time.Time{}, err, 30*time.Second
	r.wait(reason, what+": "+err.Error())
	return a.show(r)
}
