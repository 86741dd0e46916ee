package state

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// The number that an adopted machine's old system has in the boot order, and its place in the records.
const (
	OldID    = 1
	OldPlace = "old"
)

// OldSystem gives what an adopted machine ran before, or nil if it has no such fallback.
func (s *State) OldSystem() *Deployment {
	if i := slices.IndexFunc(s.Deployments, (*Deployment).Old); i >= 0 {
		return s.Deployments[i]
	}
	return nil
}

// WasNode reports whether an image has ever been confirmed here, so that the node may have data of its own.
func (s *State) WasNode() bool {
	old := s.OldSystem()
	return slices.ContainsFunc(s.Deployments, func(d *Deployment) bool { return d != old && !d.Confirmed.IsZero() }) ||
		slices.ContainsFunc(s.History, func(e Event) bool { return e.Event == EventConfirmed && (old == nil || e.Deployment != old.Info.ID) })
}

// CanFinish refuses to give the old system up unless the node runs a good deployment, and has
// another to fall back to. Every deployment's Condition must have been checked.
func (s *State) CanFinish() error {
	isFallback := func(d *Deployment) bool { return !d.Old() && s.Phase(d) == Good && d.Condition == Whole }
	if current := s.Current(); !isFallback(current) || s.Default().Old() {
		return fault.Failed.Errorf(reason.NotReady, "the old system stays, since this machine does not run a confirmed image as its default: see osupgrade status")
	}
	if !slices.ContainsFunc(s.Deployments, func(d *Deployment) bool { return d != s.Current() && isFallback(d) }) {
		return fault.Failed.Errorf(reason.NotReady, "the old system stays, since it is the only fallback of %s: upgrade once, or run osupgrade upgrade --reinstall, and reboot", s.Current())
	}
	return nil
}
