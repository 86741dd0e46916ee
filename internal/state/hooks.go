package state

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// HookStage is a moment of an upgrade at which hooks run.
type HookStage string

// The stages. PreArm is part of arming, and so is never owed.
const (
	PreArm        HookStage = "pre-arm"
	FirstBoot     HookStage = "first-boot"
	AfterConfirm  HookStage = "confirmed"
	AfterRollback HookStage = "rolled-back"
)

// maxHookRuns limits the runs that pile up on an offline disk, or under a release without hooks.
const maxHookRuns = 16

// Upgrade is the step from one system to a later one.
type Upgrade struct {
	From End            `json:"from"`
	To   End            `json:"to"`
	Rest record.Unknown `json:",embed"`
}

// End is what hooks are told about a deployment. It is kept after that deployment is removed.
type End struct {
	ID      int            `json:"id"`
	Version string         `json:"version"`
	Digest  string         `json:"digest"`
	Rest    record.Unknown `json:",embed"`
}

// HookRun is one stage's hooks for one upgrade.
type HookRun struct {
	Stage   HookStage `json:"stage"`
	Upgrade Upgrade   `json:"upgrade"`
	// Ran names the hooks that have come to their end, and Done is set once all have.
	Ran  []string       `json:"ran,omitempty"`
	Done bool           `json:"done,omitzero"`
	Rest record.Unknown `json:",embed"`
}

func (d *Deployment) end() End {
	return End{ID: d.Info.ID, Version: d.Info.Version, Digest: d.Info.Digest}
}

// UpgradeTo gives the upgrade that leads to d. It starts at d's parent. If the parent was confirmed
// offline and never booted, it starts where the parent's own upgrade started.
func (s *State) UpgradeTo(d *Deployment) Upgrade {
	u := Upgrade{From: End{ID: d.Info.Parent}, To: d.end()}
	if own := s.hookRun(FirstBoot, d.Info.ID); own != nil {
		u.From = own.Upgrade.From
	} else if skipped := s.hookRun(FirstBoot, d.Info.Parent); skipped != nil && !skipped.Done && d.Info.Parent != s.Booted {
		u.From = skipped.Upgrade.From
	} else if parent := s.Find(d.Info.Parent); parent != nil {
		u.From = parent.end()
	}
	return u
}

func (s *State) hookRun(stage HookStage, to int) *HookRun {
	if i := slices.IndexFunc(s.Hooks, func(r HookRun) bool { return r.Stage == stage && r.Upgrade.To.ID == to }); i >= 0 {
		return &s.Hooks[i]
	}
	return nil
}

// oweHooks changes nothing if the stage is owed or done already.
func (s *State) oweHooks(stage HookStage, u Upgrade) {
	if s.hookRun(stage, u.To.ID) == nil {
		s.Hooks = last(append(s.Hooks, HookRun{Stage: stage, Upgrade: u}), maxHookRuns)
	}
}

// hooksAtBoot schedules the first-boot hooks at the boot, since an older release without hooks may have done the arming.
func (s *State) hooksAtBoot() {
	if d := s.Current(); s.Phase(d) == Trial && d.Info.Parent != 0 {
		// A deployment that failed, and is given another trial, starts anew.
		s.dropHooks(func(r HookRun) bool { return r.Stage == AfterRollback && r.Upgrade.To.ID == d.Info.ID })
		s.oweHooks(FirstBoot, s.UpgradeTo(d))
	}
}

// hooksAfterConfirm ends all earlier upgrades. One that was confirmed offline has its first boot to come.
func (s *State) hooksAfterConfirm(d *Deployment) {
	if d.Info.Parent == 0 || d.Armed == nil && s.hookRun(FirstBoot, d.Info.ID) == nil {
		return // it is taken for good with no trial
	}
	u := s.UpgradeTo(d)
	s.dropHooks(func(r HookRun) bool { return r.Stage != FirstBoot || r.Upgrade.To.ID != d.Info.ID })
	if d.Info.ID != s.Booted {
		s.oweHooks(FirstBoot, u)
	}
	s.oweHooks(AfterConfirm, u)
}

func (s *State) hooksAfterFailure(d *Deployment) {
	u := s.UpgradeTo(d)
	s.dropHooks(func(r HookRun) bool { return r.Upgrade.To.ID == d.Info.ID })
	s.oweHooks(AfterRollback, u)
}

func (s *State) dropHooks(drop func(HookRun) bool) { s.Hooks = slices.DeleteFunc(s.Hooks, drop) }

// DueHooks gives the next run of a stage that the booted system owes, or nil. Of several rollbacks the newest is undone first.
func (s *State) DueHooks(stage HookStage) *HookRun {
	d := s.Deployment(s.Booted)
	if d == nil || s.Phase(d) == Failed {
		return nil
	}
	for i := range slices.Backward(s.Hooks) {
		switch r := &s.Hooks[i]; {
		case r.Stage != stage || r.Done:
		case stage != AfterRollback && r.Upgrade.To.ID == d.Info.ID:
			return r
		case stage == AfterRollback && r.Upgrade.To.ID > d.Info.ID && s.Phase(d) == Good:
			// rollback --to may go further back than the parent.
			r.Upgrade.From = d.end()
			return r
		}
	}
	return nil
}

// NoteHooks records how far a run has come, if it is still owed.
func (s *State) NoteHooks(run HookRun) {
	if owed := s.hookRun(run.Stage, run.Upgrade.To.ID); owed != nil {
		*owed = run
	}
}

// HookFailed notes a failure that is no trial's. One that is tried again and again takes one place in the history.
func (s *State) HookFailed(u Upgrade, name, message, output string) {
	if n := len(s.History); n > 0 && s.History[n-1].Event == EventHookFailed && s.History[n-1].Check == name && s.History[n-1].Deployment == u.To.ID {
		s.History = s.History[:n-1]
	}
	s.Log(deployment.Info{ID: u.To.ID, Version: u.To.Version, Digest: u.To.Digest}, Event{Event: EventHookFailed, Check: name, Message: message, Output: output})
}
