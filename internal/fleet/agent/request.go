package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Request is a reboot that a person asks for.
type Request struct {
	// ConfigFile is the absolute path of their --config, if any.
	ConfigFile string
	// Wait blocks until the reboot. Without it, Reboot waits only for a drain, and leaves any other wait to the
	// service.
	Wait bool
}

// Reboot takes the node through a coordinated reboot, into the staged
// deployment if there is one.
func (a *Agent) Reboot(ctx context.Context, request Request) (api.Result, error) {
	var t turn
	var direct bool
	err := a.lockedWhenFree(ctx, func(s *step) error {
		if s.booted.State == state.Trial {
			return fault.Later.Errorf(reason.TrialRunning, "%s is on trial: wait for its verdict; osupgrade confirm says which check holds it up", s.booted.Version)
		}
		t = *s.newTurn(s.pending())
		if direct = s.Turn != nil && s.Turn.Deployment == s.booted.ID && s.booted.State == state.Failed; direct {
			// The node still holds the turn in which it booted the failed system, so it may reboot at once.
			return s.use(func(c reboot.Coordinator) error { return c.Reboot(ctx) })
		}
		t.ConfigFile, s.Requested = request.ConfigFile, &t
		if s.Turn != nil && s.Turn.Phase == rebooting && s.Turn.BootID == s.BootID {
			return nil
		}
		return s.save()
	})
	if err == nil && !direct {
		err = a.follow(ctx, request.Wait)
	}
	return t.result(), err
}

func (t turn) result() api.Result {
	r := api.Result{Outcome: api.Rebooting, Reason: string(reason.Rebooting), Message: "rebooting", Deployment: t.Deployment, Version: t.Version, Digest: t.Digest}
	if t.Deployment != 0 {
		r.Message = fmt.Sprintf("rebooting into %s (deployment %d)", t.Version, t.Deployment)
	}
	return r
}

func (a *Agent) follow(ctx context.Context, wait bool) error {
	for said := ""; ; {
		var r Report
		if err := a.lockedWhenFree(ctx, func(s *step) error { r = s.publish(ctx, s.advance(ctx)); return nil }); err != nil {
			return err
		}
		switch {
		case r.State == reboot.Rebooting:
			return nil
		case r.Pending.IsZero() && r.Err != nil:
			return r.Err
		case r.Pending.IsZero():
			return fault.Failed.Errorf(reason.Cancelled, "the reboot was cancelled by another command")
		case !wait && r.State != reboot.Draining:
			return fault.Later.Errorf(reason.Code(r.Reason), "%s; the agent will complete the reboot, unless you run osupgrade reboot --cancel", r.Message)
		}
		if r.Message != said {
			said = r.Message
			r.Log()
		}
		if err := sleep(ctx, min(r.Next, 30*time.Second)); err != nil {
			return fmt.Errorf("%w; the agent will complete the reboot, unless you run osupgrade reboot --cancel", err)
		}
	}
}

// RebootNow arms what is staged, and reboots with no window, lock or drain.
func (a *Agent) RebootNow(ctx context.Context) (api.Result, error) {
	s := &step{Agent: a}
	if err := s.look(ctx); err != nil {
		return api.Result{}, err
	}
	d := s.pending()
	if d != nil && d.State == state.Staged {
		if _, err := a.Node.Arm(ctx, d.ID, flow.Explicit); err != nil {
			return api.Result{}, err
		}
	}
	settings := a.config.Reboot
	settings.Coordinator = config.CoordinatorNone
	c, err := a.Connect(settings)
	if err != nil {
		return api.Result{}, err
	}
	return s.newTurn(d).result(), c.Reboot(ctx)
}

// Cancel withdraws a reboot that a person asked for.
func (a *Agent) Cancel(ctx context.Context) (api.Result, error) {
	var cancelled bool
	err := a.lockedWhenFree(ctx, func(s *step) error {
		t := s.Turn
		cancelled, s.Requested = s.Requested != nil, nil
		switch {
		case t == nil, t.Outcome != "" && !t.Again, t.Phase != queued && t.BootID != s.BootID:
		case t.Phase == rebooting:
			return fault.Failed.Errorf(reason.TooLate, "the machine is going down already")
		case t.Tracked != "":
			return fault.Usage.Errorf(reason.Tracked, "the agent reboots for %s by itself: osupgrade rollback cancels that, and pauses tracking", t.Version)
		default:
			cancelled = true
			return s.finishRelease(ctx, s.end(reboot.Cancelled))
		}
		return s.save()
	})
	if !cancelled {
		return api.Result{Outcome: api.Unchanged, Reason: string(reason.NoReboot), Message: "no reboot is waiting"}, err
	}
	return api.Result{Outcome: api.Cancelled, Reason: string(reason.Cancelled), Message: "the reboot is cancelled"}, err
}

// Release frees a turn that the node kept after a fallback, or that it may hold
// with no record of it.
func (a *Agent) Release(ctx context.Context) (api.Result, error) {
	return api.Result{Outcome: api.Released, Reason: string(reason.Released), Message: "this node holds no turn to reboot now"}, a.lockedWhenFree(ctx, func(s *step) error {
		if s.Turn == nil {
			s.Turn = s.newTurn(nil)
			s.Turn.Phase, s.Turn.Coordinator = asking, s.config.Reboot.Coordinator
			return s.finishRelease(ctx, s.end(reboot.Cancelled))
		}
		if _, err := s.review(ctx); err != nil {
			return err
		}
		switch t := s.Turn; {
		case t == nil || t.Phase == queued:
			return nil
		case t.Phase == rebooting:
			return fault.Later.Errorf(reason.TooLate, "the machine is shutting down, and still needs its turn")
		case t.Phase != releasing:
			return s.finishRelease(ctx, s.requeue())
		case t.Outcome == reboot.FellBack:
			// Release with the real outcome first, so that the coordinator can halt the image.
			if err := s.release(ctx); s.Turn == nil || !errors.Is(err, fault.Later) {
				s.publish(ctx, err)
				return err
			}
		}
		s.Turn.Outcome = reboot.Cancelled
		return s.finishRelease(ctx, s.save())
	})
}

// finishRelease completes a release of the turn that is already recorded. It starts nothing new.
func (s *step) finishRelease(ctx context.Context, err error) error {
	for err == nil && s.Turn != nil && s.Turn.Phase == releasing {
		err = s.release(ctx)
	}
	if err == nil && s.Turn == nil {
		s.publish(ctx, nil)
	}
	return err
}

// lockedWhenFree waits for the lock long enough for an ordinary step of the service, but not for a download.
func (a *Agent) lockedWhenFree(ctx context.Context, do func(*step) error) error {
	return a.locked(ctx, 30*time.Second, do)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
