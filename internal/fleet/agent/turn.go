package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// begin starts a turn if a reboot is needed.
func (s *step) begin(ctx context.Context) error {
	if s.Requested != nil {
		s.Turn, s.Requested = s.Requested, nil
		return s.save()
	}
	if err := s.awaitVerdict(); err != nil {
		return err
	}
	var cordoned error
	if s.Uncordon != nil && s.booted.State == state.Good {
		cordoned = s.Uncordon(ctx, s.config)
	}
	// A Node that cannot be uncordoned must not stop upgrades.
	err := s.track(ctx)
	if cordoned != nil && errors.Is(err, errIdle) {
		return cordoned
	}
	return err
}

func (s *step) awaitWindow(ctx context.Context) error {
	now, settings := s.Clock(), s.settings()
	if b := s.Turn.Setback; b != nil && now.Before(b.Until) && b.Until.Sub(now) <= longestSetback {
		return until(now, b.Until, cmp.Or(b.Reason, reboot.ReasonDrain), "another try at %s: %s", b.Until.Format(time.RFC3339), b.Why)
	}
	if opens := settings.Schedule.Next(now); opens.After(now) {
		return until(now, opens, ReasonWindow, "the next window, at %s (%s)", opens.Format("Mon 2006-01-02 15:04"), opens.Location())
	}
	if d := s.status.Find(s.Turn.Deployment); d != nil && d.State == state.Staged && s.Starting != nil {
		if what := s.Starting(ctx); what != "" {
			return reboot.Waitf(reboot.ReasonNode, "%s", what)
		}
	}
	s.Turn.Coordinator = settings.Coordinator
	s.noteForSoak(ctx)
	return s.enter(asking)
}

func (s *step) acquire(ctx context.Context) error {
	t := s.Turn
	hasWaited := s.asked.question == t.question()
	err := s.ask(func(c reboot.Coordinator) error { return c.Acquire(ctx, t.target()) })
	wait, waiting := errors.AsType[*reboot.Wait](err)
	granted := err == nil || waiting && wait.Reason == reboot.ReasonDrain
	if t.Phase == asking {
		if !granted {
			return err
		}
		t.Granted = s.Clock().UTC()
		s.pollNow()
		if hasWaited {
			s.noteForSoak(ctx)
		}
	}
	timeout := s.settings().Drain.Timeout
	switch {
	case err == nil:
		t.Granted = s.Clock().UTC()
		return s.enter(arming)
	case t.Phase == asking:
		t.Phase = draining
		return cmp.Or(s.save(), err)
	case waiting && !granted:
		// The turn was taken away, so the node goes back into service.
		return s.requeue()
	case s.Clock().Sub(t.Granted) >= timeout:
		return s.giveUp(reboot.ReasonDrain, fmt.Sprintf("the drain timed out after %s, %v", timeout, err))
	}
	return err
}

const longestSetback = 6 * time.Hour

// giveUp releases the turn without a reboot. The delay before the next try grows each time, because each try
// evicts pods.
func (s *step) giveUp(reason reboot.Reason, why string) error {
	b := &setback{Count: 1, Reason: reason, Why: why}
	if s.Turn.Setback != nil {
		b.Count += s.Turn.Setback.Count
	}
	b.Until = s.Clock().UTC().Add(backOff(max(s.settings().Drain.Timeout, time.Minute), b.Count, longestSetback))
	s.Turn.Setback = b
	return s.requeue()
}

// useTurn arms and reboots. It releases the turn if that is delayed for longer than the drain's timeout.
func (s *step) useTurn(ctx context.Context) error {
	err := s.armAndReboot(ctx)
	if err == nil || ctx.Err() != nil || s.Turn.Phase != arming {
		return err
	}
	reason := ReasonError
	if wait, ok := errors.AsType[*reboot.Wait](err); ok {
		reason = wait.Reason
	}
	settings := s.settings()
	if !s.Turn.keepsOthersWaiting() || s.Clock().Sub(s.Turn.Granted) < settings.Drain.Timeout {
		return err
	}
	return s.giveUp(reason, fmt.Sprintf("the turn was given back after %s, %v", settings.Drain.Timeout, err))
}

func (s *step) armAndReboot(ctx context.Context) error {
	t := s.Turn
	if s.hasCachedAnswer() {
		return s.asked.err
	}
	if s.hasWaited() {
		// The image may have been halted meanwhile, or the node held back.
		err := s.use(func(c reboot.Coordinator) error { return c.Acquire(ctx, t.target()) })
		if wait, ok := errors.AsType[*reboot.Wait](err); ok && wait.Reason != reboot.ReasonDrain {
			return s.requeue()
		}
	}
	if d := s.status.Find(t.Deployment); d != nil && d.State == state.Staged {
		// Return after arming, so that review checks the window once more before the reboot.
		return s.arm(ctx)
	}
	s.announce(ctx, reboot.Rebooting, s.rebootMessage())
	if !s.settings().Schedule.Open(s.Clock()) {
		return s.requeue()
	}
	if err := s.ask(func(c reboot.Coordinator) error { return c.Reboot(ctx) }); err != nil {
		return err
	}
	t.Granted = s.Clock().UTC()
	return s.enter(rebooting)
}

// hasWaited reports whether the node has had to wait since the coordinator last confirmed its turn.
func (s *step) hasWaited() bool {
	return s.Turn.Coordinator.UsesKubernetes() && s.asked.question == s.Turn.question()
}

func (s *step) arm(ctx context.Context) error {
	t, trigger := s.Turn, flow.Explicit
	if t.Tracked != "" {
		trigger = flow.Agent
	}
	if !t.Armed {
		t.Armed = true
		s.noteFailing(ctx)
		if err := s.save(); err != nil {
			return err
		}
	}
	_, err := s.Node.Arm(ctx, t.Deployment, trigger)
	switch {
	case err == nil:
		return s.look(ctx)
	case errors.Is(err, fault.Later), ctx.Err() != nil:
		return s.cacheAnswer(err)
	}
	s.tracking.fail(s.Clock(), s.config.Interval, err)
	return s.end(reboot.Cancelled)
}

// awaitReboot requests the reboot again if the shutdown does not begin.
func (s *step) awaitReboot(ctx context.Context) error {
	if s.Clock().Sub(s.Turn.Granted).Abs() > 2*time.Minute {
		if err := s.ask(func(c reboot.Coordinator) error { return c.Reboot(ctx) }); err != nil {
			return err
		}
	}
	return &reboot.Wait{Reason: ReasonReboot, For: "the machine to go down", Retry: time.Minute}
}

func (s *step) end(outcome reboot.Outcome) error {
	if s.Turn.Phase == queued {
		s.Turn = nil
		return s.save()
	}
	s.Turn.Outcome, s.Turn.Again = outcome, false
	return s.enter(releasing)
}

// requeue releases the turn, and queues the node for another.
func (s *step) requeue() error {
	s.Turn.Outcome, s.Turn.Again = reboot.Cancelled, true
	return s.enter(releasing)
}

func (s *step) release(ctx context.Context) error {
	t := s.Turn
	// Disarm, or a power cut would boot the image while the node has no turn.
	if d := s.pending(); t.Armed && d != nil && d.ID == t.Deployment && d.State == state.Trial {
		if err := s.Node.Disarm(ctx); err != nil {
			return err
		}
		return s.look(ctx)
	}
	if t.Outcome == reboot.Succeeded && t.Deployment != 0 {
		// During its soak, somebody may have rolled a canary back, or booted it into another system.
		if d := s.status.Find(t.Deployment); d != nil && d.State == state.Failed {
			return s.end(t.blame(*d))
		} else if t.Deployment != s.booted.ID {
			return s.end(reboot.Cancelled)
		}
	}
	if t.Again && t.BootID != s.BootID {
		// The power failed before disarming, so the trial has booted after all.
		if err := s.awaitVerdict(); err != nil {
			return err
		}
		if outcome := s.outcome(); outcome != "" {
			return s.end(outcome)
		}
	}
	release := func(c reboot.Coordinator) error {
		target := t.target()
		target.Fault = s.fault(ctx)
		return c.Release(ctx, target, t.Outcome)
	}
	if err := s.ask(release); err != nil {
		if errors.Is(err, fault.Later) || ctx.Err() != nil || t.Coordinator == s.settings().Coordinator || s.status.Degraded != "" {
			return err
		}
		logrus.Warnf("the %s coordinator is no longer configured, and may still count this node as rebooting: %v", t.Coordinator, err)
	}
	if !t.Again {
		s.Turn = nil
		return s.save()
	}
	t.Outcome, t.Again, t.Armed, t.Coordinator = "", false, false, ""
	return s.enter(queued)
}
