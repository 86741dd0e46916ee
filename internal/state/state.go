package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Phase is where a deployment stands.
type Phase = api.State

// The phases.
const Staged, Trial, Good, Failed = api.StateStaged, api.StateTrial, api.StateGood, api.StateFailed

// Order says what the boot loader starts.
type Order struct {
	// Good lists the confirmed deployments, the default first.
	Good []int
	// Trial, unless zero, boots ahead of them while it has Tries left.
	Trial, Tries int
}

// State is all that is known of a node at one moment.
type State struct {
	Records
	Order Order
	// Booted and BootID are zero offline.
	Booted int
	BootID string
	Now    time.Time
}

func (s *State) offline() bool { return s.Booted == 0 }

// Find gives the system with that number, or nil. It may be an adopted machine's old system.
func (s *State) Find(id int) *Deployment {
	if s.Old != nil && id == OldID {
		return s.Old
	}
	return s.Deployment(id)
}

// Deployment gives the deployment with that number, or nil.
func (s *State) Deployment(id int) *Deployment {
	if i := slices.IndexFunc(s.Deployments, func(d *Deployment) bool { return d.Info.ID == id }); i >= 0 {
		return s.Deployments[i]
	}
	return nil
}

// Phase derives the phase from the boot order, so that the two cannot disagree.
func (s *State) Phase(d *Deployment) Phase {
	switch {
	case d.Failure != nil:
		return Failed
	case slices.Contains(s.Order.Good, d.Info.ID):
		return Good
	case s.Order.Trial == d.Info.ID:
		return Trial
	default:
		return Staged
	}
}

// Current is the booted deployment, or offline the default.
func (s *State) Current() *Deployment {
	if !s.offline() {
		return s.Find(s.Booted)
	}
	return s.Default()
}

// InUse is the deployment whose /etc is the node's: the booted one, or offline
// the first good one, even if that is damaged.
func (s *State) InUse() *Deployment { return s.Find(cmp.Or(s.Booted, s.Order.Good[0])) }

// DeploymentInUse is InUse, or nil if no deployment is in use yet.
func (s *State) DeploymentInUse() *Deployment {
	if len(s.Deployments) == 0 {
		return nil
	}
	return s.Deployment(s.InUse().Info.ID)
}

// Next is what a reboot would start, or if nothing loads, the default.
func (s *State) Next() *Deployment { return cmp.Or(s.Starts(s.Order), s.Default()) }

// Places lists where the deployments are in the store.
func Places(deployments []*Deployment) (places []string) {
	for _, d := range deployments {
		places = append(places, d.Place)
	}
	return places
}

// Get is Find for a number that somebody has typed.
func (s *State) Get(id int) (*Deployment, error) {
	if d := s.Find(id); d != nil {
		return d, nil
	}
	return nil, fault.Usage.Errorf(reason.NoSuchDeployment, "there is no deployment %d: osupgrade status lists them", id)
}

// GetDeployment is Get for a command that needs the system's image.
func (s *State) GetDeployment(id int) (*Deployment, error) {
	d, err := s.Get(id)
	if err == nil && d == s.Old {
		return nil, fault.Usage.Errorf(reason.NoImage, "%s came from no image, so there is nothing to compare it with", d)
	}
	return d, err
}

// Pending is the staged or armed deployment that is yet to boot, or nil.
func (s *State) Pending() *Deployment {
	for _, d := range s.Systems() {
		if phase := s.Phase(d); (phase == Staged || phase == Trial) && d.Info.ID != s.Booted {
			return d
		}
	}
	return nil
}

// Upcoming is the pending deployment, or else what boots next, which may be the current one.
func (s *State) Upcoming() *Deployment { return cmp.Or(s.Pending(), s.Next()) }

// Pause stops the agent from following the tracked image.
func (s *State) Pause(why string) {
	if s.Paused == nil || s.Paused.Why != why {
		s.Paused = &Mark{Since: s.Now, Why: why}
	}
}

func without(ids []int, id int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(other int) bool { return other == id })
}
