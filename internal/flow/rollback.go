package flow

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Rollback goes back to deployment to, or for zero by one step. It needs
// neither the configuration nor the data partition.
func (n *Node) Rollback(ctx context.Context, to int) (api.Result, error) {
	var undo state.Undo
	r, err := with(ctx, n, machine.WriteOrder, func(s *session) (_ api.Result, err error) {
		if undo, err = s.PlanRollback(to); err != nil {
			return api.Result{}, err
		}
		if undo.Nothing {
			return result(api.Unchanged, reason.AlreadyRolledBack, s.Next(), "there is nothing more to do: "+bootsNext(s)), nil
		}
		handOverEtc(s, undo.Target)
		s.RollBack(undo)
		warn("the rollback cannot be recorded, so nothing is quarantined", s.saveRecords())
		r := result(api.RolledBack, reason.DefaultChanged, s.Next(), bootsNext(s))
		if undo.Fail != nil {
			r.Reason, r.Message = string(reason.RolledBack), undo.Fail.String()+" is rolled back, and "+r.Message
		} else if undo.Cancel != nil {
			r.Reason, r.Message = string(reason.Cancelled), undo.Cancel.String()+" is cancelled, and "+r.Message
		}
		return r, s.saveOrder()
	})
	if err == nil && undo.Cancel != nil {
		n.afterwards(ctx, func(s *session) error {
			if d := s.Find(undo.Cancel.Info.ID); d != nil && s.Phase(d) == state.Staged {
				return remove(ctx, s, d)
			}
			return nil
		})
	}
	return r, err
}

func bootsNext(s *session) string { return s.Next().String() + " boots next" }

// handOverEtc gives the rollback's target the changes to /etc of a good, running system. In any
// other rollback the target keeps its own /etc, since an edit may be what broke the node.
func handOverEtc(s *session, target *state.Deployment) {
	if s.node.Offline() {
		return
	}
	if data, mounted := s.node.Host.Files.Data(); mounted && target != s.Current() && s.Deployment(target.Info.ID) != nil && s.Phase(s.Current()) == state.Good {
		warn(target.String()+" gets its own /etc, without the later changes", etcdir.On(data).HandOver(s.Current().Info.ID, target.Info.ID))
	}
}
