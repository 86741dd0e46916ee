package flow

import (
	"context"
	"errors"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// ErrFellBack means that the booted trial was given up, and the node has to reboot.
var ErrFellBack = errors.New("the trial has failed, and the next boot is the old system")

// Confirm runs the health checks, and marks the booted trial good.
// With wait it retries them up to the trial's deadline or a final
// failure, and then fails the trial. Without, it runs them once, and a failure changes nothing.
//
// Offline no check can run, and it takes the caller's word for the armed trial.
func (n *Node) Confirm(ctx context.Context, wait bool) (api.Result, error) {
	trial, err := with(ctx, n, machine.ReadUnlessBusy, (*session).ToConfirm)
	if trial != nil && !n.Offline() {
		// No lock is held meanwhile, so that a rollback can get in.
		err = n.checkHealth(ctx, trial, wait)
	}
	if err != nil {
		return api.Result{}, err
	}
	r, err := with(ctx, n, machine.WriteVerdict, func(s *session) (api.Result, error) { return confirm(ctx, s) })
	if err == nil && !n.Offline() {
		n.Host.Guard.Stop()
	}
	if r.Outcome == api.Confirmed {
		n.afterwards(ctx, func(s *session) error {
			c, _, err := s.config()
			if err == nil {
				pruneQuietly(ctx, s, c.Keep)
			}
			s.updateLoader()
			if s.adoption != nil {
				warn("the adoption's download stays on the disk", s.adoption.DropSpool())
			}
			return err
		})
	}
	if err == nil {
		warn("the deployment is confirmed, but a confirmed hook failed", n.RunHooks(ctx, state.AfterConfirm))
	}
	return r, err
}

func (n *Node) checkHealth(ctx context.Context, trial *state.Deployment, wait bool) error {
	err := n.Host.Health.Check(ctx, trial, wait)
	failure, ok := errors.AsType[*health.Failure](err)
	if !ok {
		return err
	}
	if !wait {
		return fault.Failed.Errorf(reason.Checks, "%s is not confirmed: %w", trial, err)
	}
	failed, failErr := n.FailTrial(ctx, failure.Record(), failure.Units...)
	if !failed {
		return failErr // nil means that somebody has ended the trial by hand, and confirm then reports the result
	}
	return fault.Failed.Errorf(reason.Checks, "%w: %w", ErrFellBack, errors.Join(err, failErr))
}

func confirm(ctx context.Context, s *session) (api.Result, error) {
	d, err := s.ToConfirm()
	if err != nil {
		return api.Result{}, err
	}
	if d == nil {
		return result(api.Unchanged, reason.AlreadyGood, s.Current(), s.Current().String()+" is good already"), nil
	}
	how := ""
	if d.Info.ID != s.Booted {
		// It has never booted, so check it and make its /etc now, while its parent's /etc still exists.
		how = "offline, with no health check"
		checkSystemBoots(ctx, s, d, true)
		if err := inOrder(d.Damaged, func() error { return mergeWithoutBoot(s, d) }); err != nil {
			return api.Result{}, err
		}
	}
	s.Confirm(d, how)
	skipEmptyStages(s)
	if err := s.saveOrder(); err != nil {
		return api.Result{}, err
	}
	warn("the deployment is confirmed, but the history does not say so", s.saveRecords())
	s.backUp()
	return result(api.Confirmed, reason.Confirmed, d, strings.TrimSpace(d.String()+" is confirmed "+how)), nil
}

// FailTrial gives up the booted deployment if it is still on trial, with no
// further try, and reports whether it did. The history then names the suspects
// and the other units that failed.
func (n *Node) FailTrial(ctx context.Context, failure state.Failure, suspects ...string) (bool, error) {
	failed, err := with(ctx, n, machine.WriteVerdict, func(s *session) (bool, error) {
		if s.Phase(s.Current()) != state.Trial {
			return false, nil
		}
		s.Fail(s.Current(), failure)
		return true, s.save()
	})
	if !failed || err != nil {
		return failed, err
	}
	// This comes second, so that the verdict does not wait for a journal that hangs.
	units := n.Host.Health.FailedUnits(ctx, suspects)
	return true, do(ctx, n, machine.WriteVerdict, func(s *session) error {
		s.Blame(units)
		return s.saveRecords()
	})
}
