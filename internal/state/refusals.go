package state

import (
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// idChange is a refusal that old releases stored. It no longer applies, because ids are now mapped.
const idChange reason.Code = "id-change"

// RefusesImage reports whether a refusal follows from the image and the deployment that
// it would succeed, and from nothing else. No signature, key or setting can lift it.
func RefusesImage(code reason.Code) bool {
	return slices.Contains([]reason.Code{
		reason.ISOImage, reason.DiskImage, reason.NotAnOS, reason.NotAnImage, reason.EncryptedImage, reason.NoKernel, reason.BadLayer,
		reason.NoLoader, reason.Downgrade,
	}, code)
}

// refusalLasts reports whether a refusal holds for as long as the image, its settings and its
// parent stay the same. Any other refusal can end by itself: a key is enrolled, a disk
// moves to another controller, or a damaged layer is pushed again.
func refusalLasts(code reason.Code) bool {
	return RefusesImage(code) || slices.Contains([]reason.Code{reason.NotBootable, reason.SELinux, reason.BadKernelArg}, code)
}

// refusalLife bounds a refusal that does not last, for the causes that change with no reboot.
const refusalLife = 24 * time.Hour

// Refuse notes why an image was refused. firmware identifies the firmware's keys.
func (s *State) Refuse(info deployment.Info, firmware string, code reason.Code, message string) {
	info.ID = 0
	refusal := Refusal{Info: info, Reason: code, Message: text.Clip(message, maxText), Time: s.Now, BootID: s.BootID, Firmware: firmware}
	s.Refusals = slices.DeleteFunc(s.Refusals, func(r Refusal) bool { return r.Info.Digest == info.Digest })
	s.Refusals = last(append(s.Refusals, refusal), maxRefusals)
	s.LogRefusal(info, code, message)
}

// LogRefusal only adds to the history, so the next attempt judges the image afresh.
func (s *State) LogRefusal(info deployment.Info, code reason.Code, message string) {
	// A script that retries must not push all else out of the history.
	if n := len(s.History); n > 0 && s.History[n-1].Event == EventRefused && s.History[n-1].Digest == info.Digest {
		s.History = s.History[:n-1]
	}
	s.Log(info, Event{Event: EventRefused, Reason: string(code), Message: message})
}

// Refused repeats a refusal, if neither the image nor the node has changed since.
func (s *State) Refused(info deployment.Info, firmware string) error {
	for _, r := range s.Refusals {
		age := s.Now.Sub(r.Time)
		sameNode := r.BootID == s.BootID && r.Firmware == firmware && age >= 0 && age < refusalLife
		if r.Info.Same(info) && r.Info.Parent == info.Parent && r.Reason != idChange && (refusalLasts(r.Reason) || sameNode) {
			return r.err()
		}
	}
	return nil
}

// RefusedDigest is like Refused for an image that has not been opened, and is known only by the
// digest that its tag resolved to. It repeats only a refusal that no setting can lift.
func (s *State) RefusedDigest(resolved string, parent int, allowDowngrade bool) error {
	for _, r := range s.Refusals {
		allowed := allowDowngrade && r.Reason == reason.Downgrade
		if r.Info.Resolved == resolved && r.Info.Parent == parent && RefusesImage(r.Reason) && !allowed {
			return r.err()
		}
	}
	return nil
}

func (r Refusal) err() error { return fault.Refused.Errorf(r.Reason, "%s", r.Message) }
