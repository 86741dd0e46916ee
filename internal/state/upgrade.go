package state

import (
	"cmp"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// CanUpgrade refuses to build on a system that is not known to be good.
func (s *State) CanUpgrade(obeyPause bool) error {
	if err := s.CheckIsNode(); err != nil {
		return err
	}
	switch current := s.Current(); {
	case s.Phase(current) == Failed:
		return fault.Later.Errorf(reason.RebootFirst, "the running system, %s, has failed or was rolled back: reboot into %s first", current, s.Default())
	case s.Phase(current) == Trial:
		return fault.Later.Errorf(reason.TrialRunning, "the running system, %s, is on trial: wait for its verdict; osupgrade confirm says which check holds it up", current)
	case obeyPause && s.Paused != nil:
		return fault.Later.Errorf(reason.Paused, "tracking is paused: run osupgrade upgrade with no image to resume it")
	}
	return s.resetInTheWay()
}

// Runs reports whether the current system is that image. It is false of a
// damaged one, which a fresh copy mends.
func (s *State) Runs(info deployment.Info) bool {
	return s.Current().Info.Same(info) && s.Current().Condition == Whole
}

// StagedAs gives the pending deployment if it is a whole copy of that image, on
// top of the current system, or else nil.
func (s *State) StagedAs(info deployment.Info) *Deployment {
	if d := s.Pending(); d != nil && d.Info.Same(info) && d.Info.Parent == s.Current().Info.ID && d.Condition == Whole {
		return d
	}
	return nil
}

// VersionOf gives the version that the image had when this node read it, or "".
func (s *State) VersionOf(info deployment.Info) string {
	for _, d := range s.Deployments {
		if d.Info.SameImage(info) {
			return d.Info.Version
		}
	}
	for _, b := range s.Blocks {
		if b.Info.SameImage(info) {
			return b.Info.Version
		}
	}
	return ""
}

// Stage makes a deployment that was just written the only pending one.
func (s *State) Stage(d *Deployment) {
	s.Disarm()
	s.Rollback = nil
	s.Log(d.Info, Event{Event: EventStaged})
}

// ToArm gives the staged deployment id, if it may become the trial.
func (s *State) ToArm(id int, automatic bool) (*Deployment, error) {
	d := s.Pending()
	if d == nil || d.Info.ID != id || d.Info.Parent != s.Current().Info.ID {
		return nil, fault.Failed.Errorf(reason.NotStaged, "deployment %d is not staged on top of the current system: repeat the upgrade", id)
	}
	return d, s.Blocked(d.Info, automatic)
}

// ToConfirm gives the booted trial, or offline the armed one. It is nil if all
// is good already.
func (s *State) ToConfirm() (*Deployment, error) {
	switch d := cmp.Or(s.Find(s.Booted), s.Find(s.Order.Trial), s.Systems()[0]); s.Phase(d) {
	case Good:
		return nil, nil
	case Trial:
		return d, nil
	case Staged:
		return nil, fault.Failed.Errorf(reason.NoTrial, "%s is staged, not on trial: arm it with %s", d, s.UpgradeCommand(d))
	default:
		first := ""
		if d.Info.ID == s.Booted {
			// While it runs, that command would make it good with no check.
			first = "reboot out of it, and then "
		}
		return nil, fault.Failed.Errorf(reason.NoTrial, "%s has failed (%s) and cannot be confirmed: %sgive it another trial with osupgrade repair --boot %d",
			d, d.Failure.Reason, first, d.Info.ID)
	}
}

// UpgradeCommand is the one that upgrades to the deployment's image. With no image named it would
// take the tracked one, and with one named it would pause tracking.
func (s *State) UpgradeCommand(d *Deployment) string {
	if s.Paused == nil {
		return "osupgrade upgrade"
	}
	return "osupgrade upgrade " + text.Shell(cmp.Or(d.Info.Image, "IMAGE"))
}

// Install makes a deployment the first good one of a new node.
func (s *State) Install(d *Deployment) {
	d.Confirmed = s.Now
	s.Prefer(d.Info.ID)
	s.Log(d.Info, Event{Event: EventInstalled})
}
