package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// Found is what one place of the store holds: a deployment, or else why not.
type Found struct {
	Place string
	Info  deployment.Info
	Err   error
}

// Reconcile corrects the records by what the store really holds, and gives the
// deployments that are there.
func (s *State) Reconcile(found []Found) (present []*Deployment) {
	damage := map[string]error{}
	for _, f := range found {
		if damage[f.Place] = f.Err; f.Err != nil {
			continue
		}
		d := s.Find(f.Info.ID)
		if d == nil {
			d = s.Add(f.Info, f.Place)
			d.Recovered = true
		}
		d.Place, present = f.Place, append(present, d)
	}
	for _, d := range s.Systems() {
		id, why := d.Info.ID, damage[d.Place]
		s.LastID = max(s.LastID, id)
		switch {
		case slices.Contains(present, d):
		case fault.IsIO(why):
			d.Note(Unreadable, why)
		case why != nil && (id == s.Booted || id == s.Order.Trial || slices.Contains(s.Order.Good, id)):
			d.Note(Incomplete, why)
		default:
			s.Drop(id)
		}
	}
	return present
}

// Settle brings the boot order and the records in line with each other, and
// with what has booted since they were written. A kill or a power cut can come
// between the two writes, and GRUB changes the order alone.
//
// orderLost says that grubenv was unreadable, and Order is the spare's or empty.
func (s *State) Settle(orderLost bool) {
	if s.Rollback != nil && !s.offline() && s.Rollback.BootID != s.BootID {
		s.Rollback = nil
	}
	s.Retired = slices.DeleteFunc(s.Retired, func(id int) bool { return s.Find(id) != nil })
	s.settleGood(orderLost)
	s.settleTrial(orderLost)
}

func (s *State) settleGood(orderLost bool) {
	listed := s.Order.Good
	s.Order.Good = slices.DeleteFunc(slices.Clone(listed), func(id int) bool {
		d := s.Find(id)
		return d == nil || d.Failure != nil
	})
	for _, d := range s.Systems() {
		switch id := d.Info.ID; {
		case d.Failure != nil:
		case slices.Contains(listed, id) && d.Confirmed.IsZero():
			s.noteGood(d, "")
		case !slices.Contains(listed, id) && !d.Confirmed.IsZero():
			s.Order.Good = append(s.Order.Good, id)
		}
	}
	if all := s.Systems(); len(s.Order.Good) == 0 && len(all) > 0 {
		// No system is known to be good, so trust the one that runs, or else the one that GRUB would pick.
		d := s.Find(s.Booted)
		if d == nil || d.Info.ID == s.Order.Trial {
			d = cmp.Or(s.Starts(Order{}), all[len(all)-1])
		}
		s.Confirm(d, "taken for good, since no other deployment is known to be")
	}
	if orderLost {
		s.restoreAncestors()
	}
}

// restoreAncestors relies on a deployment being staged only from a good one.
func (s *State) restoreAncestors() {
	for _, d := range s.Systems() {
		parent := s.Find(d.Info.Parent)
		if parent != nil && s.Phase(parent) == Staged {
			s.Order.Good = append(s.Order.Good, parent.Info.ID)
			s.noteGood(parent, "taken for good, since another deployment came from it")
		}
	}
}

func (s *State) settleTrial(orderLost bool) {
	if d := s.Find(s.Order.Trial); d == nil || s.Phase(d) != Trial {
		s.Order.Trial, s.Order.Tries = 0, 0
	}
	for _, d := range s.Systems() {
		if s.Phase(d) != Staged {
			continue
		}
		switch {
		case d.Info.ID == s.Booted:
			// However it came to run, only a confirm makes it good.
			s.Order.Trial, s.Order.Tries = d.Info.ID, 0
		case d.Armed != nil && orderLost && !s.offline():
			s.Order.Trial, s.Order.Tries = d.Info.ID, d.Armed.Tries
		default:
			d.Armed = nil
		}
	}
	if trial := s.Find(s.Order.Trial); trial != nil && trial.Info.ID != s.Booted {
		s.judge(trial)
	}
}

// judge decides on a trial that is not running.
func (s *State) judge(trial *Deployment) {
	rebooted := !s.offline() && trial.Armed != nil && trial.Armed.BootID != s.BootID
	allowed := Tries
	if trial.Armed != nil {
		allowed = trial.Armed.Tries
	}
	used := allowed - s.Order.Tries
	switch {
	case s.Order.Tries == 0, !s.offline() && used > 0:
		s.Fail(trial, Failure{Reason: NoBoot, Message: fmt.Sprintf("it did not come up (%d of %d tries used)", used, allowed)})
		if s.offline() {
			// The fallback is yet to happen, and a rollback now must not go further.
			s.Rollback = &Mark{Since: s.Now}
		}
	case rebooted:
		s.Fail(trial, Failure{Reason: NotAttempted, Message: fmt.Sprintf(
			"GRUB did not try it and booted deployment %d: that was chosen in the menu, or grubenv could not be used", s.Booted)})
	}
}
