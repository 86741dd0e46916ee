package state

import (
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/text"
)

// Tries is how often GRUB starts a trial. With two, one power cut does not
// condemn a good image.
const Tries = 2

// Add takes in a deployment that is on the disk. The newest comes first.
func (s *State) Add(info deployment.Info, place string) *Deployment {
	d := &Deployment{Info: info, Place: place}
	s.Deployments = append(s.Deployments, d)
	slices.SortFunc(s.Deployments, func(a, b *Deployment) int { return b.Info.ID - a.Info.ID })
	s.LastID = max(s.LastID, info.ID)
	return d
}

// Unlist takes a deployment out of the boot order.
func (s *State) Unlist(id int) {
	s.Order.Good = without(s.Order.Good, id)
	if s.Order.Trial == id {
		s.Order.Trial, s.Order.Tries = 0, 0
	}
}

// Drop forgets a deployment that is gone from the disk.
func (s *State) Drop(id int) {
	s.Unlist(id)
	s.Deployments = slices.DeleteFunc(s.Deployments, func(d *Deployment) bool { return d.Info.ID == id })
}

// Prefer makes a deployment the first good one.
func (s *State) Prefer(id int) {
	s.Unlist(id)
	s.Order.Good = slices.Insert(s.Order.Good, 0, id)
}

// Arm makes a deployment the trial, with its parent to fall back to.
func (s *State) Arm(d *Deployment, route bool) {
	if s.good(d.Info.Parent) {
		s.Prefer(d.Info.Parent)
	}
	d.Failure, d.Confirmed = nil, time.Time{}
	s.Order.Trial, s.Order.Tries = d.Info.ID, Tries
	d.Armed = &Arming{BootID: s.BootID, Tries: Tries, Route: route}
	s.Rollback = nil
	s.Log(d.Info, Event{Event: "armed"})
}

// Disarm leaves the boot order with no trial.
func (s *State) Disarm() {
	if d := s.Find(s.Order.Trial); d != nil {
		d.Armed = nil
	}
	s.Order.Trial, s.Order.Tries = 0, 0
}

// Confirm makes a deployment good, and the default.
func (s *State) Confirm(d *Deployment, message string) {
	s.Prefer(d.Info.ID)
	s.Unblock(d.Info)
	s.noteGood(d, message)
}

func (s *State) noteGood(d *Deployment, message string) {
	d.Confirmed, d.Armed, d.Failure = s.Now, nil, nil
	s.Log(d.Info, Event{Event: "confirmed", Message: message})
}

// Fail ends a deployment, and keeps its image from coming back.
func (s *State) Fail(d *Deployment, failure Failure) {
	failure.Message, failure.Output = text.Clip(failure.Message, maxText), text.Clip(failure.Output, maxText)
	d.Failure, d.Armed = &failure, nil
	s.Unlist(d.Info.ID)
	// An image that is good here under other settings is not what failed.
	proven := slices.ContainsFunc(s.Deployments, func(other *Deployment) bool {
		return s.Phase(other) == Good && other.Info.SameImage(d.Info)
	})
	blamed := failure.Reason != NotAttempted && failure.Reason != NodeFault
	block := Block{Info: d.Info, Reason: failure.Reason, Quarantine: blamed && !proven, Time: s.Now}
	s.Blocks = last(append(s.Blocks, block), maxBlocks)
	s.Log(d.Info, Event{Event: "failed", Reason: string(failure.Reason), Message: failure.Message, Check: failure.Check, Output: failure.Output})
}

// Surplus lists the deployments to remove so that at most keep good ones stay,
// beside a pending one. The current one, the default and the newest good one
// always stay.
func (s *State) Surplus(keep int) []*Deployment {
	stay := map[int]bool{}
	if s.Current() != nil && s.Default() != nil {
		stay[s.Current().Info.ID], stay[s.Default().Info.ID], stay[slices.Max(s.Order.Good)] = true, true, true
	}
	for _, id := range s.Order.Good {
		if len(stay) < keep {
			stay[id] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Deployments), func(d *Deployment) bool { return stay[d.Info.ID] || d == s.Pending() })
}
