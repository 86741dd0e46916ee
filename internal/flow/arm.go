package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/room"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Arm makes the staged deployment id the trial, or finds that it is so already.
func (n *Node) Arm(ctx context.Context, id int, trigger Trigger) (api.Result, error) {
	var outdated bool
	r, err := with(ctx, n, machine.WriteOrder, func(s *session) (api.Result, error) {
		if err := s.CanUpgrade(trigger == Agent); err != nil {
			return api.Result{}, err
		}
		d, err := s.ToArm(id, trigger.automatic())
		if err != nil {
			return api.Result{}, err
		}
		if err := checkIDs(s, d); errors.Is(err, accounts.ErrIDsClash) {
			outdated = true
			return api.Result{}, fault.Failed.Errorf(reason.NotStaged, "%s is given up: %w", d, err)
		} else if err != nil {
			return api.Result{}, err
		}
		return arm(ctx, s, d)
	})
	if outdated {
		n.afterwards(ctx, func(s *session) error {
			if d := s.Pending(); d != nil && d.Info.ID == id {
				return remove(ctx, s, d)
			}
			return nil
		})
	}
	return r, err
}

func arm(ctx context.Context, s *session, d *state.Deployment) (api.Result, error) {
	armed := func(code reason.Code) api.Result {
		return result(api.Armed, code, d, fmt.Sprintf("%s is armed: the next reboot tries it, and falls back to %s if it fails", d, s.Default()))
	}
	// One that was just written has not been read back yet.
	if d.Condition == state.Whole {
		check(ctx, s, d, false)
	}
	if d.Damaged() != nil {
		return api.Result{}, fmt.Errorf("%w: write it anew with %s", d.Damaged(), s.UpgradeCommand(d))
	}
	if s.Phase(d) == state.Trial {
		return armed(reason.AlreadyArmed), nil
	}
	// Without room for its /etc the trial would cost a reboot and fail.
	data, err := s.openData()
	if err != nil {
		return api.Result{}, err
	}
	if err := room.Check(data); err != nil {
		return api.Result{}, fault.Failed.Errorf(reason.DataFull, "%s is staged and not armed: %w", d, err)
	}
	// The node's own may have changed since the staging.
	if err := cmp.Or(checkPrograms(s, s.treeOf(d)), checkRunsHooks(s, d)); err != nil {
		return api.Result{}, fmt.Errorf("%s is staged and not armed: %w", d, err)
	}
	nameNeverRun(s, d)
	working, err := s.node.working(ctx)
	if err != nil {
		return api.Result{}, err
	}
	// A hook may stop a service, which must still run in the trial.
	if err := runPreArmHooks(ctx, s, d); err != nil {
		return api.Result{}, err
	}
	s.backUp()
	s.Now = now()
	s.Arm(d, working)
	return armed(reason.Armed), inOrder(s.saveRecords, s.saveOrder)
}

// Disarm turns an armed deployment that has not booted back into a staged one.
func (n *Node) Disarm(ctx context.Context) error {
	return do(ctx, n, machine.WriteOrder, func(s *session) error {
		if d := s.Pending(); d != nil && s.Phase(d) == state.Trial {
			s.Disarm()
			s.Log(d.Info, state.Event{Event: state.EventDisarmed})
		}
		return inOrder(s.saveOrder, s.saveRecords)
	})
}
