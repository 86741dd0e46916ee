package state

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// An adopted machine's old system is no deployment: it has no image, no index and no /etc of ours, and
// no store holds it. But GRUB can start it, so it has a number, a phase and a condition, as a deployment has.
// Decisions on what boots go through Systems, and all else through Deployments.

// The number that an adopted machine's old system has in the boot order, and its place in the records.
const (
	OldID    = 1
	OldPlace = "old"
)

// Systems lists all that GRUB can start, the newest first: the deployments, and then the old system.
func (r Records) Systems() []*Deployment {
	if r.Old == nil {
		return slices.Clone(r.Deployments)
	}
	return append(slices.Clone(r.Deployments), r.Old)
}

// ToStored gives the records as the file has them, where the old system is the last of "deployments".
func (r Records) ToStored() Records {
	r.Deployments, r.Old = r.Systems(), nil
	return r
}

// FromStored undoes ToStored.
func (r Records) FromStored() Records {
	if i := slices.IndexFunc(r.Deployments, func(d *Deployment) bool { return d.Place == OldPlace }); i >= 0 {
		r.Old, r.Deployments = r.Deployments[i], slices.Delete(slices.Clone(r.Deployments), i, i+1)
	}
	return r
}

// CheckIsNode fails on a machine whose current system is still its old one.
func (s *State) CheckIsNode() error {
	if s.Old != nil && s.Current() == s.Old {
		return fault.Usage.Errorf(reason.NotANode, "%s is what this machine starts, and takes no upgrade: run osupgrade adopt IMAGE on it", s.Old)
	}
	return nil
}

// WasNode reports whether an image has ever been confirmed here, so that the node may have data of its own.
func (s *State) WasNode() bool {
	return slices.ContainsFunc(s.Deployments, func(d *Deployment) bool { return !d.Confirmed.IsZero() }) ||
		slices.ContainsFunc(s.History, func(e Event) bool { return e.Event == EventConfirmed && (s.Old == nil || e.Deployment != OldID) })
}

// CanFinish refuses to give the old system up unless the node runs a good deployment, and has
// another to fall back to. Every deployment's Condition must have been checked.
func (s *State) CanFinish() error {
	isFallback := func(d *Deployment) bool { return d != s.Old && s.Phase(d) == Good && d.Condition == Whole }
	if current := s.Current(); !isFallback(current) || s.Default() == s.Old {
		return fault.Failed.Errorf(reason.NotReady, "the old system stays, since this machine does not run a confirmed image as its default: see osupgrade status")
	}
	if !slices.ContainsFunc(s.Deployments, func(d *Deployment) bool { return d != s.Current() && isFallback(d) }) {
		return fault.Failed.Errorf(reason.NotReady, "the old system stays, since it is the only fallback of %s: upgrade once, or run osupgrade upgrade --reinstall, and reboot", s.Current())
	}
	return nil
}
