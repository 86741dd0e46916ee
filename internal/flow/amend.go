package flow

import (
	"context"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Amend gives a running, adopted node more of its old system's files.
func (n *Node) Amend(ctx context.Context, options adopted.Options, consent Consent) (api.Result, error) {
	return with(ctx, n, consent.access(machine.WriteOrder), func(s *session) (api.Result, error) {
		if err := checkAmendable(s); err != nil {
			return api.Result{}, err
		}
		info := s.Current().Info
		a, err := s.adoption.PlanAmendment(ctx, adopted.RunningNode{ID: info.ID, Root: n.Host.Files.Root(), Persist: slices.Concat(info.Persist, info.FamilyPaths)}, options)
		if err == nil && a.CopiesAtBoot() {
			err = checkCarriesAtBoot(s, s.Current(), s.Default(), s.Pending())
		}
		if err != nil {
			return api.Result{}, err
		}
		plan := a.Plan()
		if len(plan.Shared)+len(plan.Carried) == 0 {
			return api.Result{Outcome: api.Unchanged, Reason: string(reason.AlreadyShared), Message: "the node shares that already"}, nil
		}
		if r, err := consent.ask(plan, reason.WouldAmend, "would give the node more of "+plan.OldSystem); r != nil {
			return *r, err
		}
		if err := a.Apply(); err != nil {
			return api.Result{}, err
		}
		taken := "taken from the old system: " + text.Some(slices.Concat(plan.Shared, plan.Carried))
		s.Log(info, state.Event{Event: state.EventAdopted, Message: taken})
		return api.Result{Outcome: api.Amended, Reason: string(reason.Amended), Message: taken + "; paths in /etc are copied, and the rest takes effect at the next boot"}, s.saveRecords()
	})
}

func checkAmendable(s *session) error {
	switch {
	case s.adoption == nil:
		return errInstalled
	case s.node.Offline():
		return fault.Usage.Errorf(reason.Usage, "--share and --carry work only on the running node: leave out --disk")
	case s.Current() == s.Old:
		return fault.Usage.Errorf(reason.NotANode, "this is the machine's old system: name the image too, as in osupgrade adopt IMAGE")
	case s.Phase(s.Current()) != state.Good:
		// A fallback would lose the changes to /etc.
		return fault.Later.Errorf(reason.NotReady, "%s is not confirmed: try again when osupgrade status says that it is good", s.Current())
	}
	_, err := s.openData()
	return err
}

// checkCarriesAtBoot fails unless each deployment that may boot next has an init that makes the copies.
func checkCarriesAtBoot(s *session, candidates ...*state.Deployment) error {
	for _, d := range candidates {
		if d == nil || d == s.Old {
			continue
		}
		root, err := s.store.Root(d.Place)
		if err != nil {
			return err
		}
		if can, err := deployment.CanCarry(root); err != nil {
			return fmt.Errorf("read the osupgrade of %s: %w", d, err)
		} else if !can {
			return fault.Failed.Errorf(reason.NotReady, "%s has an osupgrade that is too old to copy data at boot: use --share, or upgrade the node first", d)
		}
	}
	return nil
}
