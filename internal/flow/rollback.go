package flow

import (
	"context"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/state"
)

// Rollback goes back to deployment to, or for zero by one step. It needs
// neither the configuration nor the data partition.
func (n *Node) Rollback(ctx context.Context, to int) (Result, error) {
	var undo state.Undo
	r, err := with(ctx, n, steer, func(h *hold) (_ Result, err error) {
		if undo, err = h.PlanRollback(to); err != nil {
			return Result{}, err
		}
		return h.rollBack(undo)
	})
	if err == nil && undo.Cancel != nil {
		n.afterwards(ctx, func(h *hold) error {
			if d := h.Find(undo.Cancel.Info.ID); d != nil && h.Phase(d) == state.Staged {
				return h.remove(ctx, d)
			}
			return nil
		})
	}
	return r, err
}

func (h *hold) rollBack(undo state.Undo) (Result, error) {
	target := undo.Target
	if undo.Nothing {
		return result(Unchanged, "already-rolled-back", h.Next(), "there is nothing more to do: "+describe(h.Next())+" boots next"), nil
	}
	if err := damaged(target); err != nil && target != h.InUse() {
		return Result{}, fmt.Errorf("%w; nothing was changed", err)
	}
	h.RollBack(undo)
	if err := h.saveRecords(); err != nil {
		logrus.Warnf("the rollback cannot be recorded, so nothing is quarantined: %v", err)
	}
	// What is cancelled may have been built on a system that has decayed since.
	h.DemoteDamaged()
	target, next := h.Next(), describe(h.Next())+" boots next"
	r := result(RolledBack, "default-changed", target, next)
	switch {
	case undo.Fail != nil:
		r.Reason, r.Message = "rolled-back", describe(undo.Fail)+" is rolled back, and "+next
	case undo.Cancel != nil:
		r.Reason, r.Message = "cancelled", describe(undo.Cancel)+" is cancelled, and "+next
	}
	return r, h.saveOrder()
}
