package state

import (
	"cmp"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Condition is how far a deployment would get at a boot, from best to worst.
type Condition int

const (
	// Whole passes every check.
	Whole Condition = iota
	// BadInit is loaded by GRUB, and then may not come up.
	BadInit
	// Unreadable could not be checked, so it may be whole or not.
	Unreadable
	// BadKernel fails GRUB's checksums, and is tried only when nothing else loads.
	BadKernel
	// Incomplete lacks something that GRUB needs.
	Incomplete
)

// Note records the result of checking a deployment.
func (d *Deployment) Note(c Condition, why error) {
	if d.Condition, d.Damage = c, ""; why != nil {
		d.Damage = why.Error()
	}
}

// Damaged gives what the last check found, or nil.
func (d *Deployment) Damaged() error {
	if d.Condition == Whole {
		return nil
	}
	return fault.Failed.Errorf(reason.Damaged, "%s would not boot: %s", d, d.Damage)
}

// Starts is what grub.cfg starts under a boot order, or nil if nothing loads.
func (s *State) Starts(order Order) *Deployment {
	var oldestFirst []int
	for _, d := range slices.Backward(s.Systems()) {
		oldestFirst = append(oldestFirst, d.Info.ID)
	}
	listed := order.Good
	if order.Tries > 0 {
		listed = slices.Concat([]int{order.Trial}, listed)
	}
	return cmp.Or(s.first(listed, BadInit), s.first(oldestFirst, BadInit), s.first(oldestFirst, BadKernel))
}

// first gives the first of these deployments that is no worse than worst, or nil.
func (s *State) first(ids []int, worst Condition) *Deployment {
	for _, id := range ids {
		if d := s.Find(id); d != nil && d.Condition <= worst {
			return d
		}
	}
	return nil
}

// Default is the good deployment to fall back to: the first of those that are
// in the best condition. It is nil if none is good.
func (s *State) Default() *Deployment {
	for worst := Whole; worst <= Incomplete; worst++ {
		if d := s.first(s.Order.Good, worst); d != nil {
			return d
		}
	}
	return nil
}

// DemoteDamaged puts a whole deployment ahead of a damaged one, and reports
// whether it did. GRUB would start one with a bad init, and under Secure Boot
// one with a bad initramfs too.
func (s *State) DemoteDamaged() bool {
	first, whole := s.Find(s.Order.Good[0]), s.Default()
	if first == whole || first.Condition == Unreadable || whole.Condition != Whole {
		return false
	}
	s.Prefer(whole.Info.ID)
	s.Log(first.Info, Event{Event: EventDamaged, Message: first.Damage})
	return true
}

// PassedOver reports whether the node runs a good deployment that is not the first.
func (s *State) PassedOver() bool { return s.good(s.Booted) && s.Booted != s.Order.Good[0] }

// Started takes note of a boot. Unless GRUB had to pass the default over, any
// other good deployment was chosen in the menu, and the agent must not undo that.
func (s *State) Started() {
	s.noteBoot()
	s.hooksAtBoot()
	if s.DemoteDamaged(); s.PassedOver() && s.Current() != s.Default() {
		s.Pause(api.PausedByMenu)
	}
}

// Mended notes the damage to the boot partition's files that is about to be
// written over. A running node also makes sure that its next boot is a whole one.
func (s *State) Mended(faults []error) {
	for _, fault := range faults {
		s.Log(deployment.Info{}, Event{Event: EventRepaired, Message: fault.Error()})
	}
	if !s.offline() {
		s.DemoteDamaged()
	}
}
