package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Prune removes failed deployments, and good ones beyond keep, or beyond the
// configured number if keep is zero. A pending deployment stays.
func (n *Node) Prune(ctx context.Context, keep int) (Result, error) {
	return with(ctx, n, rebuild, func(h *hold) (Result, error) {
		if keep == 0 {
			c, err := h.config()
			if err != nil {
				return Result{}, err
			}
			keep = c.Keep
		}
		removed, err := h.prune(ctx, keep)
		if err == nil && h.mountData() == nil {
			err = os.RemoveAll(h.data.Spool())
		}
		if len(removed) == 0 {
			return Result{Outcome: Unchanged, Reason: "nothing-to-prune", Message: "there is nothing to prune"}, err
		}
		return Result{Outcome: Pruned, Reason: "pruned", Message: fmt.Sprintf("deployments left: %d", len(h.Deployments)), Actions: removed}, err
	})
}

// DropEtc deletes an /etc that was set aside.
func (n *Node) DropEtc(ctx context.Context, name string) (Result, error) {
	return with(ctx, n, steer, func(h *hold) (Result, error) {
		if err := h.mountData(); err != nil {
			return Result{}, err
		}
		if err := h.sweepData(); err != nil {
			return Result{}, err
		}
		return Result{Outcome: Pruned, Reason: "pruned", Message: "the /etc that was set aside as " + name + " is deleted"}, h.data.Drop(name)
	})
}

// afterwards changes the store once the boot order is as it should be. A verdict
// on a deployment must not depend on a store that can be written.
func (n *Node) afterwards(ctx context.Context, do func(*hold) error) {
	if _, err := with(ctx, n, rebuild, func(h *hold) (struct{}, error) { return struct{}{}, do(h) }); err != nil {
		logrus.Warnf("a deployment that is not needed stays on the disk: %v", err)
	}
}

// tidy prunes after a command whose work is done, and so cannot fail it.
func (h *hold) tidy(ctx context.Context, keep int) {
	// On A/B the room is the limit, and the rollback target is not for keep to take.
	if room, _ := h.store.Room(); !h.store.Shares() {
		keep = room
	}
	if _, err := h.prune(ctx, keep); err != nil {
		logrus.Warnf("old deployments were not all removed: %v", err)
	}
}

func (h *hold) prune(ctx context.Context, keep int) (removed []string, err error) {
	for _, d := range h.Surplus(keep) {
		if err := h.remove(ctx, d); err != nil {
			return removed, err
		}
		removed = append(removed, "removed "+describe(d))
	}
	if err := h.sweep(ctx); err != nil {
		return removed, err
	}
	if h.mountData() != nil {
		return removed, nil // left for a day when data works
	}
	return removed, h.sweepData()
}

// sweep frees what an interrupted run left in a store whose space is shared.
func (h *hold) sweep(ctx context.Context) error {
	places, err := h.store.Places()
	// What could not be read may be all that is left to boot.
	if err != nil || !h.store.Shares() || h.Default().Condition != state.Whole {
		return err
	}
	for _, place := range places {
		if !slices.ContainsFunc(h.Deployments, func(d *state.Deployment) bool { return d.Place == place }) {
			err = errors.Join(err, h.store.Remove(ctx, place))
		}
	}
	return err
}

// remove takes a deployment out of both of GRUB's lists before it touches the tree.
func (h *hold) remove(ctx context.Context, d *state.Deployment) error {
	if !slices.Contains(h.Expendable(), d) {
		return fault.Failed.Errorf("damaged", "%s stays, since no other system is known to boot: run osupgrade doctor", describe(d))
	}
	h.Retire(d)
	// The records must know its number, so that it is never given out again.
	if err := h.saveRecords(); err != nil {
		return err
	}
	h.Unlist(d.Info.ID)
	if err := h.saveOrder(); err != nil {
		return err
	}
	if err := h.store.Remove(ctx, d.Place); err != nil {
		return err
	}
	h.Drop(d.Info.ID)
	return h.saveRecords()
}
