package flow

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/executable"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/hooks"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
)

var owedStages = []state.HookStage{state.AfterRollback, state.FirstBoot, state.AfterConfirm}

// runPreArmHooks runs them all at each arming, since what an earlier run saved may be stale.
func runPreArmHooks(ctx context.Context, s *session, d *state.Deployment) error {
	if s.node.Offline() {
		namePreArmHooks(s, offlineArming)
		return nil
	}
	list, err := s.node.Host.Hooks.List(state.PreArm)
	upgrade, deadline := s.UpgradeTo(d), time.Now().Add(s.node.hookLimit())
	for _, h := range list {
		if err = runHook(ctx, h, upgrade, deadline); err != nil {
			break
		}
	}
	failure, failed := errors.AsType[*hooks.Failure](err)
	if !failed {
		return err
	}
	s.Now = now()
	s.HookFailed(upgrade, failure.Name, failure.Summary(), failure.Output)
	warn("the hook's failure is not in the history", s.saveRecords())
	return fault.Later.Errorf(reason.HookFailed, "%s is staged and not armed, since %w", d, err)
}

func runHook(ctx context.Context, h hooks.Hook, upgrade state.Upgrade, deadline time.Time) error {
	logrus.Infof("running the hook %s", text.Line(h.Path))
	return h.Run(ctx, upgrade, deadline)
}

// hookLimit is for all hooks of a stage together.
func (n *Node) hookLimit() time.Duration {
	c, err := n.Config("")
	if err != nil {
		c = config.Default() // the broken configuration may be why the node fell back, and the hooks must still run
	}
	return c.Health.Timeout
}

// skipEmptyStages marks each stage that has no hooks as done, so that no unit is started for it.
func skipEmptyStages(s *session) {
	for _, stage := range owedStages {
		for run := s.DueHooks(stage); run != nil; run = s.DueHooks(stage) {
			if list, err := s.node.Host.Hooks.List(stage); err != nil || len(list) > 0 {
				break
			}
			run.Done = true
		}
	}
}

// DueHooks lists the stages whose hooks this boot owes.
func (n *Node) DueHooks(ctx context.Context) ([]state.HookStage, error) {
	return with(ctx, n, machine.ReadRecords, func(s *session) ([]state.HookStage, error) {
		return slices.DeleteFunc(slices.Clone(owedStages), func(stage state.HookStage) bool { return s.DueHooks(stage) == nil }), nil
	})
}

// RunHooks runs what is owed of a stage, and holds the node's lock only between hooks. A hook
// that is cut short runs again at the next call. If one fails a trial, the error is ErrFellBack.
func (n *Node) RunHooks(ctx context.Context, stage state.HookStage) (failures error) {
	if n.Offline() {
		return nil
	}
	if _, mounted := n.Host.Files.Data(); !mounted {
		return nil
	}
	release, err := n.Host.Hooks.Lock(ctx)
	if err != nil {
		return err
	}
	defer release()
	deadline := time.Now().Add(n.hookLimit())
	if left, limited := n.Host.Guard.TimeLeft(); limited && stage == state.FirstBoot {
		deadline = time.Now().Add(left)
	}
	for {
		run, err := with(ctx, n, machine.ReadRecords, func(s *session) (*state.HookRun, error) { return s.DueHooks(stage), nil })
		if err != nil || run == nil {
			return errors.Join(failures, err)
		}
		failure, err := n.runNextHook(ctx, *run, deadline)
		if err != nil {
			return errors.Join(failures, err)
		} else if failure != nil {
			failures = errors.Join(failures, fault.Failed.Wrap(reason.HookFailed, failure))
		}
	}
}

// runNextHook runs one hook of the run, and records that. It returns the hook's failure if that fails no trial.
func (n *Node) runNextHook(ctx context.Context, run state.HookRun, deadline time.Time) (*hooks.Failure, error) {
	list, err := n.Host.Hooks.List(run.Stage)
	list = slices.DeleteFunc(list, func(h hooks.Hook) bool { return slices.Contains(run.Ran, h.Name()) })
	if run.Stage == state.FirstBoot && len(run.Ran) == 0 && len(list) > 0 {
		warn("an earlier trial's list of migrated directories", hooks.ForgetMigrated(run.Upgrade))
	}
	if run.Done = len(list) <= 1; len(list) > 0 {
		run.Ran, err = append(run.Ran, list[0].Name()), runHook(ctx, list[0], run.Upgrade, deadline)
	}
	failure, failed := errors.AsType[*hooks.Failure](err)
	if err != nil && !failed {
		return nil, err
	}
	if failed && run.Stage == state.FirstBoot {
		code := state.Checks
		if executable.IsNodesFault(failure.Cause) {
			code = state.NodeFault
		}
		// A deployment that was confirmed offline has no trial to fail.
		gaveUp, err := n.FailTrial(ctx, state.Failure{Reason: code, Check: failure.Name, Message: failure.Summary(), Output: failure.Output})
		if gaveUp || err != nil {
			return nil, fault.Failed.Errorf(reason.Checks, "%w: %w", ErrFellBack, errors.Join(failure, err))
		}
	}
	// The agent may be staging the next image by now.
	for {
		err := do(ctx, n, machine.WriteVerdict, func(s *session) error {
			s.NoteHooks(run)
			if failed {
				s.HookFailed(run.Upgrade, failure.Name, failure.Summary(), failure.Output)
			}
			return s.saveRecords()
		})
		if !lock.IsBusy(err) {
			return failure, err
		}
	}
}
