package flow

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Prune removes failed and damaged deployments, and good ones beyond keep, or
// beyond the configured number if keep is zero. A pending deployment stays.
func (n *Node) Prune(ctx context.Context, keep int) (api.Result, error) {
	return with(ctx, n, machine.WriteStore, func(s *session) (api.Result, error) {
		if keep == 0 {
			c, _, err := s.config()
			if err != nil {
				return api.Result{}, err
			}
			keep = c.Keep
		}
		r := api.Result{Outcome: api.Unchanged, Reason: string(reason.NothingToPrune), Message: "there is nothing to prune"}
		for _, d := range s.Surplus(keep) {
			r.Actions = append(r.Actions, "removed "+d.String())
		}
		if err := prune(ctx, s, keep); err != nil {
			return api.Result{}, err
		}
		if len(r.Actions) > 0 {
			r.Outcome, r.Reason, r.Message = api.Pruned, string(reason.Pruned), fmt.Sprintf("deployments left: %d", len(s.Systems()))
		}
		if data, err := s.openData(); err == nil {
			if s.Reset == nil {
				err = inOrder(reset.On(data).SetFailedAside, reset.On(data).Clear)
			}
			return r, errors.Join(err, os.RemoveAll(data.Spool()))
		}
		return r, nil
	})
}

func prune(ctx context.Context, s *session, keep int) error {
	if err := remove(ctx, s, s.Surplus(keep)...); err != nil {
		return err
	}
	// If the default is damaged, a tree that could not be read may be the only one that boots. Keep it.
	if s.Default().Condition == state.Whole {
		if err := s.store.Sweep(ctx, state.Places(s.Deployments)); err != nil {
			return err
		}
	}
	data, err := s.openData()
	if err != nil {
		return nil // the records list what to delete, and a later prune does that
	}
	return inOrder(func() error { return etcdir.On(data).Sweep(&s.State) }, s.saveRecords)
}

// pruneQuietly is for a command whose work is done, and which it must not fail.
func pruneQuietly(ctx context.Context, s *session, keep int) {
	warn("old deployments were not all removed", prune(ctx, s, s.space.Limits().Keep(keep)))
}

// afterwards changes the store in a call of its own, after the boot order is saved. So a
// confirmation or a rollback works even if the store cannot be written.
func (n *Node) afterwards(ctx context.Context, change func(*session) error) {
	warn("a deployment that is not needed stays on the disk", do(ctx, n, machine.WriteStore, change))
}

// remove takes each deployment out of both copies of the boot order before it touches the tree.
func remove(ctx context.Context, s *session, deployments ...*state.Deployment) error {
	if len(deployments) > 0 {
		warn("what earlier images put in the shared directories counts as this node's", recordOrigins(s))
	}
	for _, d := range deployments {
		steps := []func() error{
			func() error { return s.Retire(d) },
			s.saveRecords, // they must know its number, so that it is never given out again
			func() error { s.Unlist(d.Info.ID); return s.saveOrder() },
			func() error { return s.store.Remove(ctx, d.Place) },
			func() error { s.Drop(d.Info.ID); return s.saveRecords() },
		}
		if err := s.withoutReaders(ctx, func() error { return inOrder(steps...) }); err != nil {
			return err
		}
	}
	return nil
}
