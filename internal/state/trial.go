package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/pkg/node/api"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Arming is the moment at which a deployment became a trial.
type Arming struct {
	// BootID is empty if that was offline.
	BootID string `json:"bootId,omitempty"`
	Tries  int    `json:"tries"`
	// Route is set if the node had a default route.
	Route bool `json:"route,omitzero"`
	// Services are the enabled ones that ran steadily.
	Services []string `json:"services,omitempty"`
	// Duties has the notes of each duty, by its name. An older release, or an arming offline, leaves none.
	Duties map[string][]Note `json:"duties,omitzero"`
	// Reach is set for the first trial of an adopted machine.
	Reach *Reach `json:"reach,omitempty"`
	// TrialBootID is that of the last try that got as far as early boot.
	TrialBootID string         `json:"trialBootId,omitempty"`
	Rest        record.Unknown `json:",embed"`
}

// Note is one thing that the node did at an arming. Any user can read it, so it holds no secret.
type Note struct {
	// Line names it to people, and in health.ignore.
	Line string `json:"line"`
	// Facts are what its duty needs to find it again.
	Facts map[string]string `json:"facts,omitempty"`
	Rest  record.Unknown    `json:",embed"`
}

// LoginDuty is the name of the only duty that a reset is held to.
const LoginDuty = "login"

// Reach is how people got to a machine.
type Reach struct {
	// Addresses have no prefix length, and Routes read "DESTINATION via GATEWAY".
	Addresses []string `json:"addresses,omitempty"`
	Routes    []string `json:"routes,omitempty"`
	// SSH has each address and port on which a server listened.
	SSH  []string       `json:"ssh,omitempty"`
	Rest record.Unknown `json:",embed"`
}

// Reason says why a deployment failed.
type Reason = api.Failure

// The first three are the image's fault, and quarantine it.
const (
	NoBoot, Checks, RolledBack = api.FailureNoBoot, api.FailureChecks, api.FailureRolledBack
	NotAttempted, NodeFault    = api.FailureNotAttempted, api.FailureNodeFault
	NoVerdict                  = api.FailureNoVerdict
)

// Failure is the end of a deployment.
type Failure struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	// Check and Output are those of the health check that failed.
	Check  string         `json:"check,omitempty"`
	Output string         `json:"output,omitempty"`
	Rest   record.Unknown `json:",embed"`
}

// Tries is how often GRUB starts a trial. With two, one power cut does not
// condemn a good image.
const Tries = 2

// Arm makes a deployment the trial, with its parent to fall back to.
func (s *State) Arm(d *Deployment, worked Arming) {
	if s.good(d.Info.Parent) && s.Find(d.Info.Parent).Condition == Whole {
		s.Prefer(d.Info.Parent)
	}
	d.Failure, d.Confirmed = nil, time.Time{}
	s.Order.Trial, s.Order.Tries = d.Info.ID, Tries
	worked.BootID, worked.Tries = s.BootID, Tries
	d.Armed = &worked
	s.Rollback = nil
	s.Log(d.Info, Event{Event: EventArmed})
}

// noteBoot records the id of a trial's boot, so that its journal can be found if it crashes.
func (s *State) noteBoot() {
	if d := s.Find(s.Booted); d != nil && d.Armed != nil {
		d.Armed.TrialBootID = s.BootID
	}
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
	s.forgetNoVerdicts(d.Info)
	s.noteGood(d, message)
}

func (s *State) noteGood(d *Deployment, message string) {
	s.hooksAfterConfirm(d)
	d.Confirmed, d.Armed, d.Failure = s.Now, nil, nil
	s.Log(d.Info, Event{Event: EventConfirmed, Message: message})
}

// Fail ends a deployment, and keeps its image from coming back.
func (s *State) Fail(d *Deployment, failure Failure) {
	if failure.Reason == NoVerdict && s.noVerdicts(d.Info) >= maxNoVerdicts {
		s.forgetNoVerdicts(d.Info)
		failure.Reason, failure.Message = Checks, fmt.Sprintf("in %d trials in a row, %s", maxNoVerdicts+1, failure.Message)
	}
	failure.Message, failure.Output = text.Clip(failure.Message, maxText), text.Clip(failure.Output, maxText)
	event := Event{Event: EventFailed, Reason: string(failure.Reason), Message: failure.Message, Check: failure.Check, Output: failure.Output}
	if d.Info.ID == s.Booted {
		event.BootID = journalID(s.BootID)
	} else if d.Armed != nil {
		event.BootID = journalID(d.Armed.TrialBootID)
	}
	d.Failure, d.Armed = &failure, nil
	s.Unlist(d.Info.ID)
	s.hooksAfterFailure(d)
	// If the same image is good here with other settings, the settings are at fault, so do not quarantine it.
	proven := slices.ContainsFunc(s.Deployments, func(other *Deployment) bool {
		return s.Phase(other) == Good && other.Info.SameImage(d.Info)
	})
	block := Block{Info: d.Info, Reason: failure.Reason, Quarantine: failure.Reason.BlamesImage() && !proven, Time: s.Now}
	s.Blocks = last(append(s.Blocks, block), maxBlocks)
	s.Log(d.Info, event)
}
