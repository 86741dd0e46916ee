package state

import (
	"fmt"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// Reset is a request for fresh state, from the command until the fresh system is healthy or given up.
type Reset struct {
	Since time.Time `json:"since"`
	// Deployment is the one whose boot is to do it.
	Deployment int `json:"deployment"`
	// Keep lists the paths that stay, as /etc and the shared directories name them.
	Keep []string `json:"keep"`
	// Reseed lists the paths that return to what install seeded, even if Keep has them too.
	Reseed []string `json:"reseed,omitempty"`
	// Route is set if the node had a default route, which it then has to get back.
	Route bool `json:"route,omitzero"`
	// Logins are the notes of LoginDuty.
	Logins []Note `json:"logins,omitempty"`
	// Boots counts those that have begun on the fresh state.
	Boots int `json:"boots,omitzero"`
	// Failure is set once the fresh state is given up, until a boot has gone back.
	Failure *Failure       `json:"failure,omitempty"`
	Rest    record.Unknown `json:",embed"`
}

// Required gives what the fresh system must do again.
func (r *Reset) Required() *Arming {
	return &Arming{Route: r.Route, Duties: map[string][]Note{LoginDuty: r.Logins}}
}

// resetInTheWay refuses to change the system while a reset is under way.
func (s *State) resetInTheWay() error {
	if s.Reset == nil {
		return nil
	}
	return fault.Later.Errorf(reason.ResetPending, "a reset is under way: reboot and let it end, or run osupgrade reset --cancel")
}

// CanReset requires a good system that also boots next. A request that no boot has begun may be replaced.
func (s *State) CanReset() error {
	d := s.Current()
	switch {
	case s.Reset != nil && s.Reset.Boots > 0:
		return s.resetInTheWay()
	case s.Phase(d) != Good:
		return fault.Later.Errorf(reason.TrialRunning, "the running system, %s, is not confirmed: wait for it, or go back with osupgrade rollback, and reboot", d)
	case d.Damaged() != nil:
		return fmt.Errorf("%w: run osupgrade upgrade --reinstall first", d.Damaged())
	case s.Upcoming() != d || s.InUse() != d:
		return fault.Later.Errorf(reason.RebootFirst, "%s is to take the place of %s: reboot into it, or cancel that with osupgrade rollback", s.Upcoming(), s.InUse())
	}
	return nil
}

// RequestReset has the next boot of the current system start afresh.
func (s *State) RequestReset(keep, reseed []string, worked Arming) {
	s.Reset = &Reset{Since: s.Now, Deployment: s.Current().Info.ID, Keep: keep, Reseed: reseed, Route: worked.Route, Logins: worked.Duties[LoginDuty]}
	s.Log(s.Current().Info, Event{Event: EventResetArmed})
}

// BootsFresh takes note of a boot, and reports whether that is to run on the fresh state. Like
// a trial, that gets two boots, so that one power cut does not end it.
func (s *State) BootsFresh() bool {
	switch r := s.Reset; {
	case r == nil || r.Failure != nil:
	case r.Deployment != s.Booted:
		s.FailReset(Failure{Reason: NotAttempted, Message: fmt.Sprintf("it was for deployment %d, and %d has booted", r.Deployment, s.Booted)})
	case r.Boots >= Tries:
		s.FailReset(Failure{Reason: NoBoot, Message: fmt.Sprintf("the fresh system did not come up in %d boots", r.Boots)})
	default:
		r.Boots++
		return true
	}
	return false
}

// OnFreshState reports whether a boot has begun the reset, and nothing has decided on it yet.
func (s *State) OnFreshState() bool {
	return s.Reset != nil && s.Reset.Boots > 0 && s.Reset.Failure == nil
}

// FailReset gives the fresh state up. The first reason stands.
func (s *State) FailReset(failure Failure) {
	if s.Reset != nil && s.Reset.Failure == nil {
		s.Reset.Failure = &failure
	}
}

// EndReset forgets the request, once one state or the other is the node's for good.
func (s *State) EndReset(succeeded bool) {
	r := s.Reset
	if s.Reset = nil; r == nil {
		return
	}
	info, event := deployment.Info{ID: r.Deployment}, Event{Event: EventReset, Message: "the fresh system is healthy, and the old state is given up"}
	if d := s.Find(r.Deployment); d != nil {
		info = d.Info
	}
	if !succeeded {
		event = Event{Event: EventNotReset, Message: "the node keeps its old state"}
		if f := r.Failure; f != nil {
			event.Reason, event.Check, event.Output = string(f.Reason), f.Check, f.Output
			event.Message += ": " + f.Message
		}
	}
	s.Log(info, event)
}
