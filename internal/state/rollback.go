package state

import (
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Undo is what a rollback has to do.
type Undo struct {
	// Cancel is a pending deployment to remove, and Fail one to give up.
	Cancel, Fail *Deployment
	// Target is what boots next.
	Target *Deployment
	// Nothing is set when all is so already.
	Nothing bool
}

// PlanRollback works out a rollback: to the deployment named, or for zero one step.
func (s *State) PlanRollback(to int) (Undo, error) {
	current := s.InUse()
	undo := Undo{Cancel: s.Pending()}
	switch phase := s.Phase(current); {
	case to != 0:
		undo.Target = s.Find(to)
		if undo.Target == nil || s.Phase(undo.Target) != Good {
			return Undo{}, fault.Failed.Errorf(reason.NoRollbackTarget, "there is no good deployment %d: the good ones are %v", to, s.Order.Good)
		}
	case phase == Trial && s.good(current.Info.Parent):
		undo.Target = s.Find(current.Info.Parent)
	case phase != Good, s.Rollback != nil && undo.Cancel == nil:
		undo.Target = s.Default()
	case undo.Cancel != nil, current != s.Default() && current.Condition == Whole:
		undo.Target = current
	case s.good(current.Info.Parent):
		undo.Target = s.Find(current.Info.Parent)
	default:
		return Undo{}, s.noParent(current)
	}
	if phase := s.Phase(current); undo.Target != current && (phase == Trial || phase == Good && undo.Target.Info.ID < current.Info.ID) {
		undo.Fail = current
	}
	if err := undo.Target.Damaged(); err != nil && undo.Target != current {
		return Undo{}, fmt.Errorf("%w; nothing was changed", err)
	}
	undo.Nothing = undo.Cancel == nil && undo.Fail == nil && undo.Target.Info.ID == s.Order.Good[0]
	return undo, nil
}

func (s *State) good(id int) bool {
	d := s.Find(id)
	return d != nil && s.Phase(d) == Good
}

func (s *State) noParent(d *Deployment) error {
	remedy := "install an older image with osupgrade upgrade --allow-downgrade IMAGE"
	if len(s.Order.Good) > 1 {
		remedy = "choose another with osupgrade rollback --to N"
	}
	if d.Info.Parent == 0 {
		return fault.Failed.Errorf(reason.NoRollbackTarget, "deployment %d is the first on this disk, with nothing to go back to: %s", d.Info.ID, remedy)
	}
	return fault.Failed.Errorf(reason.NoRollbackTarget, "deployment %d came from deployment %d, which is gone: %s", d.Info.ID, d.Info.Parent, remedy)
}

// RollBack carries out the plan, but for removing what it cancels from the disk.
func (s *State) RollBack(undo Undo) {
	if undo.Cancel != nil {
		s.Log(undo.Cancel.Info, Event{Event: EventCancelled})
	}
	if undo.Fail != nil {
		s.Fail(undo.Fail, Failure{Reason: RolledBack, Message: "it was rolled back by hand"})
	}
	s.Disarm()
	s.Prefer(undo.Target.Info.ID)
	s.Rollback = &Mark{Since: s.Now, BootID: s.BootID}
	s.Pause(api.PausedByRollback)
	s.Log(undo.Target.Info, Event{Event: EventRolledBack, Message: "this deployment boots next"})
	// The parent of a cancelled deployment may have been damaged since the staging.
	s.DemoteDamaged()
}

// Choose makes a good deployment the default, and gives any other a trial.
func (s *State) Choose(d *Deployment, worked Arming) {
	if current := s.Current(); current != d && s.Phase(current) == Trial {
		s.Fail(current, Failure{Reason: RolledBack, Message: "another deployment was chosen by hand"})
	}
	s.Disarm()
	s.Unblock(d.Info)
	switch {
	case slices.Contains(s.Order.Good, d.Info.ID):
		s.Prefer(d.Info.ID)
	case d.Info.ID == s.Booted:
		s.Confirm(d, "chosen by hand while running")
	default:
		s.Arm(d, worked)
	}
	s.Pause(api.PausedByRollback)
	s.Log(d.Info, Event{Event: EventRepaired, Message: "chosen by hand to boot next"})
}
