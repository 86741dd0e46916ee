package flow

import (
	"context"
	"errors"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

var errInstalled = fault.Usage.Errorf(reason.NotAdopted, "osupgrade installed this node, so it has no old system")

// Undo gives an adopted machine back to its old system, and deletes all that is osupgrade's.
func (n *Node) Undo(ctx context.Context, consent Consent) (api.Result, error) {
	return n.undoAs(ctx, n.Machine, consent)
}

// undoAs does not load the state, since an interrupted undo may have deleted part of it.
func (n *Node) undoAs(ctx context.Context, on machine.Machine, consent Consent) (_ api.Result, err error) {
	access := machine.Undo
	if consent.DryRun {
		access = machine.PlanUndo
	}
	parts, err := on.Open(ctx, access)
	if err != nil {
		return api.Result{}, err
	}
	defer func() { err = errors.Join(err, parts.Close()) }()
	m := parts.Adoption
	switch {
	case parts.Layout.Loader == nil:
		return api.Result{Outcome: api.Unchanged, Reason: string(reason.NotAdopted), Message: "this machine is not adopted, so there is nothing to undo"}, nil
	case m == nil:
		return api.Result{}, errInstalled
	case m.Finished:
		return api.Result{}, adopted.ErrFinished
	}
	if r, err := consent.ask(m.UndoPlan(), reason.WouldUndo, "would give this machine back to "+m.OldName); r != nil {
		return *r, err
	}
	if parts.Booted <= state.OldID {
		return api.Result{Outcome: api.Undone, Reason: string(reason.Undone), Message: "the adoption is undone, and the machine is " + m.OldName + " again"}, inOrder(m.Unhook, m.Remove)
	}
	// Make the old system the default, so that status shows what boots next.
	if s := newSession(n, parts); !m.Undone {
		warn("status may name the wrong next system until the reboot", inOrder(func() error { return load(ctx, s, machine.Undo) }, func() error {
			s.Disarm()
			s.Prefer(state.OldID)
			return s.save()
		}))
	}
	return api.Result{Outcome: api.Undone, Reason: string(reason.UndoneAtReboot), Message: "the adoption is undone: the next shutdown deletes osupgrade's files, and the next boot is " + m.OldName},
		inOrder(m.Unhook, m.RemoveAtShutdown)
}

// Finish gives up an adopted machine's old system, and deletes its own files.
func (n *Node) Finish(ctx context.Context, consent Consent) (api.Result, error) {
	return with(ctx, n, consent.access(machine.WriteOrder), func(s *session) (api.Result, error) {
		m := s.adoption
		switch {
		case m == nil:
			return api.Result{}, errInstalled
		case s.node.Offline():
			return api.Result{}, fault.Usage.Errorf(reason.Usage, "only a node that runs shows that it can do without its old system: leave out --disk")
		case !m.Finished:
			if err := s.CanFinish(); err != nil {
				return api.Result{}, err
			}
		}
		deletions, err := m.PlanDeletions(ctx)
		if err != nil {
			return api.Result{}, err
		}
		if m.Finished && deletions.Format == 0 {
			return api.Result{Outcome: api.Unchanged, Reason: string(reason.AlreadyFinished), Message: "the old system is gone already"}, nil
		}
		if r, err := consent.ask(m.Describe(deletions), reason.WouldFinish, "would give up "+m.OldName+" for good"); r != nil {
			return *r, err
		}
		err = inOrder(
			func() error { return m.GiveUpOld(deletions) },
			func() error {
				if old := s.Old; old != nil {
					s.Log(old.Info, state.Event{Event: state.EventFinished, Message: "the old system is given up"})
					s.Drop(old.Info.ID)
				}
				return s.save()
			},
			func() error { return m.Finish(ctx, deletions) },
		)
		return api.Result{Outcome: api.Finished, Reason: string(reason.Finished), Message: fmt.Sprintf(
			"%s is given up, and %d of its files are deleted; the rest are in %s", m.OldName, len(deletions.Files), m.RootDir)}, err
	})
}
