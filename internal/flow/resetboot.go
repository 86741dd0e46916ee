package flow

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
	"github.com/osupgrade/osupgrade/internal/state"
)

// ErrResetGivenUp means that the node runs on fresh state that it is not to keep, and has to reboot.
var ErrResetGivenUp = errors.New("the reset is given up, and the next boot has the old state")

// ChooseState is for init, with the image at root. It leaves one state whole and in use: the
// fresh one of a reset that is yet to be judged, which it reports, or else the node's own.
func (n *Node) ChooseState(ctx context.Context, data persist.Dir, root string) (fresh bool, err error) {
	// Nearly every boot has no more to do than this look at the records.
	if requested, err := with(ctx, n, machine.ReadRecords, func(s *session) (bool, error) { return s.Reset != nil, nil }); err != nil || !requested {
		return false, reset.On(data).UseOld()
	}
	err = do(ctx, n, machine.WriteVerdict, func(s *session) error {
		done, err := reset.On(data).OldIsGivenUp()
		if err != nil {
			return err
		}
		if !done && s.BootsFresh() {
			if err = inOrder(s.saveRecords, func() error { return reset.On(data).UseFresh(s.Current().Info, root, *s.Reset) }); err == nil {
				fresh = true
				return nil
			}
			s.FailReset(state.Failure{Reason: state.NodeFault, Message: "the fresh state could not be made: " + err.Error()})
		}
		s.EndReset(done)
		return s.saveRecords()
	})
	if fresh {
		return true, nil
	}
	warn("the reset", err)
	return false, reset.On(data).UseOld()
}

// JudgeReset runs the health checks on a fresh system, and keeps its state or gives
// ErrResetGivenUp. It also deletes an old state that an earlier call has given up.
func (n *Node) JudgeReset(ctx context.Context) error {
	trial, err := with(ctx, n, machine.ReadRecords, func(s *session) (*state.Deployment, error) {
		if s.Reset == nil || s.Reset.Boots == 0 {
			return nil, nil
		}
		return &state.Deployment{Info: s.Current().Info, Armed: s.Reset.Required()}, nil
	})
	if err == nil && trial != nil {
		err = n.Host.Health.Check(ctx, trial, true)
	}
	if failure, ok := errors.AsType[*health.Failure](err); ok {
		_, err := n.FailReset(ctx, failure.Record())
		return errors.Join(ErrResetGivenUp, failure, err)
	} else if err != nil {
		return err
	}
	return do(ctx, n, machine.WriteVerdict, func(s *session) error {
		data, err := s.openData()
		if err == nil && trial != nil {
			err = keepFreshState(s, data)
		}
		if err != nil {
			return err
		}
		return reset.On(data).Clear()
	})
}

func keepFreshState(s *session, data persist.Dir) error {
	if !s.OnFreshState() {
		return ErrResetGivenUp
	}
	var ids []int
	for _, d := range s.Deployments {
		d.NoteHeldBack(nil)
		ids = append(ids, d.Info.ID)
	}
	if err := reset.On(data).KeepFresh(s.Booted, ids); err != nil {
		return err
	}
	s.node.Host.Guard.Stop()
	s.EndReset(true)
	s.backUp()
	return s.saveRecords()
}

// FailReset gives the fresh state up, and reports whether the node still runs on one that it has to leave.
func (n *Node) FailReset(ctx context.Context, failure state.Failure) (bool, error) {
	return with(ctx, n, machine.WriteVerdict, func(s *session) (bool, error) {
		s.FailReset(failure)
		return s.Reset != nil, s.saveRecords()
	})
}
