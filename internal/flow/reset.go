package flow

import (
	"context"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
	"github.com/osupgrade/osupgrade/internal/persist/room"
	"github.com/osupgrade/osupgrade/internal/persist/seed"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Reset has the next boot return /etc and the shared directories to the image's, and seeded
// files to what was seeded. The paths to keep and osupgrade's settings stay. The result has
// the plan, also beside an error of the consent.
func (n *Node) Reset(ctx context.Context, keep []string, consent Consent) (api.Result, error) {
	return with(ctx, n, consent.access(machine.WriteOrder), func(s *session) (api.Result, error) {
		data, err := checkResettable(s)
		if err != nil {
			return api.Result{}, err
		}
		plan, kept, reseed, err := planReset(s, data, keep)
		if err != nil {
			return api.Result{}, err
		}
		d := s.Current()
		if r, err := consent.ask(plan, reason.WouldReset, "would reset the state of "+d.String()); r != nil {
			r.Plan = &plan
			return *r, err
		}
		working, err := n.working(ctx)
		if err != nil {
			return api.Result{}, err
		}
		// Clear what an earlier reset has left, or it would be mistaken for the result of this one.
		if err := inOrder(reset.On(data).Clear, func() error { return fault.Failed.Wrap(reason.DataFull, room.Check(data)) }); err != nil {
			return api.Result{}, err
		}
		s.RequestReset(kept, reseed, working)
		r := result(api.Armed, reason.ResetArmed, d, "the next boot starts afresh, and deletes the old state once it is healthy; osupgrade reset --cancel withdraws that")
		r.Plan = &plan
		return r, s.saveRecords()
	})
}

func checkResettable(s *session) (persist.Dir, error) {
	if s.adoption != nil {
		return "", fault.Usage.Errorf(reason.Adopted, "an adopted machine cannot be reset, since its homes, network and mounts came from its old system: use osupgrade restore PATH, or install it anew")
	}
	if err := s.CanReset(); err != nil {
		return "", err
	}
	if can, err := deployment.CanReset(s.rootOf(s.Current())); err != nil {
		return "", err
	} else if !can {
		return "", fault.Failed.Errorf(reason.OldInit, "the osupgrade that starts %s is too old to reset it: upgrade to an image with a newer one, or with none", s.Current())
	}
	return s.openData()
}

// planReset gives the paths that the fresh state gets from the node, and those that it gets as they were seeded.
func planReset(s *session, data persist.Dir, named []string) (plan api.Plan, kept, reseed []string, err error) {
	d := s.Current()
	view, err := reset.ViewOf(data, d.Info, s.rootOf(d))
	if err != nil {
		return plan, nil, nil, err
	}
	settings, warnings, err := settingsFiles(s, view)
	if err != nil {
		return plan, nil, nil, err
	}
	if kept, err = view.Keepable(named, settings); err != nil {
		return plan, nil, nil, err
	}
	seeds, err := planSeeds(s, data, view, kept)
	if err != nil {
		return plan, nil, nil, err
	}
	plan.Warnings = slices.Concat(warnings, seeds.warnings)
	kept = slices.Sorted(slices.Values(slices.Concat(reset.Outermost(slices.Concat(kept, seeds.asTheyAre)), seeds.present)))
	if plan.Deletes, plan.Keeps, err = reset.Tally(data, d.Info.ID, kept); err != nil {
		return plan, nil, nil, err
	}
	etc := persist.EtcOf(data, d.Info.ID)
	changes, err := etc.Compare(etc.Image)
	changes = slices.DeleteFunc(changes, func(c api.Change) bool {
		return c.Kind == api.InUse || subpath.Within(c.Path, kept...) || subpath.Within(c.Path, seeds.stored...)
	})
	plan.Reverts = merge.Sorted(changes, seeds.reverts)
	return plan, kept, seeds.stored, err
}

// seedPlan is what a reset does with the files that install seeded.
type seedPlan struct {
	// stored return to what was seeded. present lists those of them that the node has, and reverts those that it has changed.
	stored, present []string
	reverts         []api.Change
	// asTheyAre have no copy to return to.
	asTheyAre, warnings []string
}

// planSeeds leaves out what is kept anyway.
func planSeeds(s *session, data persist.Dir, view reset.View, kept []string) (p seedPlan, err error) {
	const stays = "they are kept as they are now, with any key or password that was added since: check them before the node changes hands"
	paths, recorded, err := seed.On(data).Paths()
	if err != nil {
		return p, err
	}
	paths = slices.DeleteFunc(slices.Clone(paths), func(name string) bool { return subpath.Within(name, kept...) })
	if !recorded {
		p.warnings = []string{"what install seeded is not recorded on this node, so the usual places of network settings and logins stand for it (add any other with --keep); " + stays}
		p.asTheyAre, err = view.Existing(paths)
		return p, err
	}
	canReseed, err := deployment.CanReseed(s.rootOf(s.Current()))
	if err != nil {
		return p, err
	}
	why := "the osupgrade that starts " + s.Current().String() + " is too old to restore what install seeded"
	var changed []string
	if canReseed {
		why = "this node has no copy of what install seeded"
		if p.stored, changed, err = seed.On(data).Compare(s.Current().Info.ID, paths); err != nil {
			return p, err
		}
	}
	existing, err := view.Existing(paths)
	for _, name := range existing {
		if slices.Contains(p.stored, name) {
			p.present = append(p.present, name)
		} else {
			p.asTheyAre = append(p.asTheyAre, name)
		}
	}
	for _, name := range changed {
		kind := api.Deleted
		if slices.Contains(existing, name) {
			kind = api.Changed
		}
		p.reverts = append(p.reverts, api.Change{Path: name, Kind: kind})
	}
	if len(p.asTheyAre) > 0 {
		p.warnings = []string{why + " (" + text.Some(p.asTheyAre) + "); " + stays}
	}
	return p, err
}

// CancelReset withdraws a reset. If a boot has begun it, the next one goes back to the old state.
func (n *Node) CancelReset(ctx context.Context) (api.Result, error) {
	return with(ctx, n, machine.WriteOrder, func(s *session) (api.Result, error) {
		if s.Reset == nil {
			return api.Result{Outcome: api.Unchanged, Reason: string(reason.NoReset), Message: "no reset is under way"}, nil
		}
		r := api.Result{Outcome: api.Cancelled, Reason: string(reason.Cancelled), Message: "the reset is cancelled"}
		if s.FailReset(state.Failure{Reason: state.RolledBack, Message: "it was cancelled by hand"}); s.Reset.Boots == 0 {
			s.EndReset(false)
			return r, s.saveRecords()
		}
		data, err := s.openData()
		if err != nil {
			return api.Result{}, err
		}
		if tooLate, err := reset.On(data).OldIsGivenUp(); err != nil {
			return api.Result{}, err
		} else if tooLate {
			return api.Result{}, fault.Failed.Errorf(reason.TooLate, "the old state is given up already, and the next boot ends the reset")
		}
		r.Message += ", and the next boot has the old state again"
		return r, s.saveRecords()
	})
}
