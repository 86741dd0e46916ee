package state

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/deployment"
)

// Add records a system that is on the disk.
func (s *State) Add(info deployment.Info, place string) *Deployment {
	d := &Deployment{Info: info, Place: place}
	s.LastID = max(s.LastID, info.ID)
	if place == OldPlace {
		s.Old = d
		return d
	}
	s.Deployments = append(s.Deployments, d)
	slices.SortFunc(s.Deployments, func(a, b *Deployment) int { return b.Info.ID - a.Info.ID })
	return d
}

// Unlist takes a deployment out of the boot order.
func (s *State) Unlist(id int) {
	s.Order.Good = without(s.Order.Good, id)
	if s.Order.Trial == id {
		s.Order.Trial, s.Order.Tries = 0, 0
	}
}

// Drop forgets a system that is gone from the disk.
func (s *State) Drop(id int) {
	s.Unlist(id)
	if id == OldID {
		s.Old = nil
	}
	s.Deployments = slices.DeleteFunc(s.Deployments, func(d *Deployment) bool { return d.Info.ID == id })
}

// Prefer makes a deployment the first good one.
func (s *State) Prefer(id int) {
	s.Unlist(id)
	s.Order.Good = slices.Insert(s.Order.Good, 0, id)
}
