package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// Expendable is the one decision on what may be removed or overwritten, in the
// order in which to give it up: the damaged, then those that are not good, then
// the oldest. It never lists the current deployment or the default.
// Unless the default is whole, it lists only those that are known to be no better.
//
// Every deployment's Condition must have been checked.
func (s *State) Expendable() []*Deployment {
	kept := s.Default()
	list := slices.DeleteFunc(slices.Clone(s.Deployments), func(d *Deployment) bool {
		return d == s.Current() || d == kept || d.Condition < kept.Condition || d.Condition == Unreadable && kept.Condition != Whole
	})
	worth := func(d *Deployment) int {
		switch {
		case d.Condition != Whole:
			return 0
		case s.Phase(d) != Good:
			return 1
		}
		return 2
	}
	slices.SortFunc(list, func(a, b *Deployment) int { return cmp.Or(worth(a)-worth(b), a.Info.ID-b.Info.ID) })
	return list
}

// Indispensable lists the deployments that are not Expendable.
func (s *State) Indispensable() []*Deployment {
	expendable := s.Expendable()
	return slices.DeleteFunc(slices.Clone(s.Deployments), func(d *Deployment) bool { return slices.Contains(expendable, d) })
}

// Displaced lists what must go before one more fits a store that holds so many
// deployments. It fails if that would take one that has to stay.
func (s *State) Displaced(capacity int) ([]*Deployment, error) {
	expendable, excess := s.Expendable(), max(0, len(s.Deployments)+1-capacity)
	if excess <= len(expendable) {
		return expendable[:excess], nil
	}
	other := s.Deployments[slices.IndexFunc(s.Deployments, func(d *Deployment) bool { return d != s.Current() })]
	remedy := "reboot into it, and upgrade from there"
	if s.Phase(other) != Good {
		remedy = fmt.Sprintf("give it a trial with osupgrade repair --boot %d, and upgrade once it is confirmed", other.Info.ID)
	}
	return nil, fmt.Errorf("%w; %s is the last system that may boot, and is not overwritten: %s", s.Current().Damaged(), other, remedy)
}

// Surplus lists what to remove so that at most keep good deployments stay,
// beside a pending one. The newest good one stays too, if it is whole.
func (s *State) Surplus(keep int) []*Deployment {
	stay := map[*Deployment]bool{s.Current(): true, s.Default(): true}
	if newest := s.Find(slices.Max(s.Order.Good)); newest.Condition == Whole {
		stay[newest] = true
	}
	for _, id := range s.Order.Good {
		if d := s.Deployment(id); d != nil && len(stay) < keep && d.Condition == Whole {
			stay[d] = true
		}
	}
	return slices.DeleteFunc(s.Expendable(), func(d *Deployment) bool { return stay[d] || d == s.Pending() })
}

// Superseded reports whether nothing is lost with a deployment's /etc: it was
// given up with its deployment, or a later system has carried it on.
func (s *State) Superseded(d *Deployment) bool {
	if d.Failure != nil {
		// Keep the /etc of one that was in use and failed only because its files are damaged.
		return !d.Recovered && (d.Confirmed.IsZero() || d.Condition == Whole)
	}
	ahead := s.Order.Good[:max(0, slices.Index(s.Order.Good, d.Info.ID))]
	return d.Condition == Whole && slices.ContainsFunc(ahead, func(id int) bool { return s.Find(id).Info.Parent == d.Info.ID })
}

// PassedBy reports whether the deployment in use is older than d, or was made from one that is older.
// Its /etc may then lack what was changed in d's.
func (s *State) PassedBy(d *Deployment) bool {
	line := s.InUse()
	for line.Info.ID > d.Info.ID {
		if line.Info.Parent < d.Info.ID {
			return true
		}
		if line = s.Find(line.Info.Parent); line == nil {
			return false
		}
	}
	return line != d
}

// Retire permits the removal of an expendable deployment, and notes whether its
// /etc may go too.
func (s *State) Retire(d *Deployment) error {
	if !slices.Contains(s.Expendable(), d) {
		return fault.Failed.Errorf(reason.Damaged, "%s stays, since no other system is known to boot: run osupgrade doctor", d)
	}
	if s.Superseded(d) {
		s.Retired = append(s.Retired, d.Info.ID)
	}
	return nil
}

// Claimed lists the deployments whose /etc is needed: each one's own, and until
// it has one, its parent's.
func (s *State) Claimed(hasEtc func(id int) bool) (ids []int) {
	for _, d := range s.Systems() {
		if ids = append(ids, d.Info.ID); !hasEtc(d.Info.ID) {
			ids = append(ids, d.Info.Parent)
		}
	}
	return ids
}
