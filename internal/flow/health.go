package flow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/machine/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// working notes what works now, and so must work in the trial.
func (h *hold) working(ctx context.Context) (state.Arming, error) {
	if !h.online() {
		return state.Arming{}, nil
	}
	return health.Working(ctx)
}

func (n *Node) check(ctx context.Context, trial *state.Deployment, wait bool, extra []health.Check) error {
	deadline, waiting := time.Now(), func(*health.Failure) {}
	if wait {
		deadline, waiting = deadline.Add(live.ReadFacts().Left()), announce()
		defer func() { _ = live.ClearWait("confirm") }() // the next boot clears it too
	}
	err := health.Wait(ctx, append(health.ForTrial(trial), extra...), deadline, waiting)
	failure, ok := errors.AsType[*health.Failure](err)
	if !ok {
		return err
	}
	if !wait {
		return fault.Failed.Errorf("checks", "%s is not confirmed: %w", describe(trial), err)
	}
	failed, failErr := n.FailTrial(ctx, state.Failure{
		Reason: state.Checks, Check: failure.Name, Output: failure.Output,
		Message: fmt.Sprintf("the check %s still failed at health.timeout", failure.Name),
	}, failure.Units...)
	if !failed {
		return failErr // if nil, somebody has decided by hand, and confirm finds out how
	}
	return fault.Failed.Errorf("checks", "%w: %w", ErrFellBack, errors.Join(err, failErr))
}

func announce() func(*health.Failure) {
	var last string
	return func(f *health.Failure) {
		if f.Name != last {
			logrus.Infof("waiting: %v", f)
		}
		last = f.Name
		if err := live.SetWait("confirm", "check", "the health check "+f.Name); err != nil {
			logrus.Debug(err)
		}
	}
}

// FailTrial gives up the booted deployment if it is still on trial, with no
// further try, and reports whether it did. The history then names the suspects
// and the other units that failed.
func (n *Node) FailTrial(ctx context.Context, failure state.Failure, suspects ...string) (bool, error) {
	failed, err := patiently(ctx, n, note, func(h *hold) (bool, error) {
		if h.Phase(h.Current()) != state.Trial {
			return false, nil
		}
		h.Fail(h.Current(), failure)
		return true, h.save()
	})
	if !failed || err != nil {
		return failed, err
	}
	// This comes second, so that the verdict does not wait for a journal that hangs.
	units := health.Explain(ctx, suspects)
	_, err = patiently(ctx, n, note, func(h *hold) (struct{}, error) {
		h.Blame(units)
		return struct{}{}, h.saveRecords()
	})
	return true, err
}

// Started records that the node has booted, and what conflicts the merge of
// /etc found. It returns the phase of the booted deployment.
func (n *Node) Started(ctx context.Context, conflicts []string) (state.Phase, error) {
	return with(ctx, n, note, func(h *hold) (state.Phase, error) {
		d := h.Current()
		if len(conflicts) > 0 {
			d.NoteConflicts(conflicts)
		}
		h.NoteBoot()
		if err := h.noteChoice(ctx); err != nil {
			return h.Phase(d), err
		}
		h.provide()
		return h.Phase(d), h.saveRecords()
	})
}

// checkHealth only warns, since the next image may be what mends it.
func checkHealth(ctx context.Context) Finding {
	if err := health.Wait(ctx, health.Observing(), time.Now(), nil); err != nil {
		return Finding{"health", Warning, err.Error(), "mend it, or the next trial fails on it too"}
	}
	return judged("health", nil, "the health checks pass", "")
}
