package state

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/deployment"
)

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
