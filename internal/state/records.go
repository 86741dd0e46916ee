// Package state is the node's state model: which deployment is what, and how
// each command changes that. It does no I/O.
//
// GRUB's boot order says what boots. The records say why, and all but the
// quarantine and the history can be rebuilt from the disk.
package state

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// The caps that keep the records small for ever.
const (
	maxEvents    = 100
	maxBlocks    = 64
	maxRefusals  = 4
	maxText      = 2000
	maxConflicts = 100
	maxInUse     = 20
)

// Records is what the boot partition keeps.
type Records struct {
	Format int `json:"format"`
	// LastID is the highest number that a deployment has had.
	LastID int `json:"lastId"`
	// Deployments are the installed images, the newest first.
	Deployments []*Deployment `json:"deployments"`
	// Old is the record of an adopted machine's old system, or nil. See oldsystem.go.
	Old      *Deployment `json:"-"`
	Blocks   []Block     `json:"blocks,omitempty"`
	Refusals []Refusal   `json:"refusals,omitempty"`
	// Retired lists the removed deployments whose /etc is yet to be deleted.
	Retired []int `json:"retired,omitempty"`
	// Rollback is set from a rollback to the next boot or upgrade.
	Rollback *Mark `json:"rollback,omitempty"`
	// Reset is set while one is under way.
	Reset *Reset `json:"reset,omitempty"`
	// Hooks has the stages of the latest upgrades that are owed, or done.
	Hooks []HookRun `json:"hooks,omitempty"`
	// Paused is set while the agent must not follow the tracked image.
	Paused  *Mark          `json:"paused,omitempty"`
	History []Event        `json:"history,omitempty"`
	Rest    record.Unknown `json:",embed"`
}

// Deployment is an installed image and what has become of it.
type Deployment struct {
	Info  deployment.Info `json:"info"`
	Place string          `json:"place"`
	// Damage says why it is not Whole, as of its last check.
	Damage    string    `json:"damage,omitempty"`
	Condition Condition `json:"-"`
	// Recovered is set if it was found on the disk with no record of its past.
	Recovered bool      `json:"recovered,omitzero"`
	Armed     *Arming   `json:"armed,omitempty"`
	Confirmed time.Time `json:"confirmed,omitzero"`
	Failure   *Failure  `json:"failure,omitempty"`
	// Proof is set where the store can tell that a tree has not changed.
	Proof *Proof `json:"proof,omitempty"`
	// Summary says in one line how it differs from its parent.
	Summary string `json:"summary,omitempty"`
	// HeldBack counts the paths at which the node's version stays although the
	// image's has changed. Conflicts names the first of them in /etc.
	HeldBack  int      `json:"heldBack,omitzero"`
	Conflicts []string `json:"conflicts,omitempty"`
	// InUse has the first of the applications' directories that keep another image's files.
	InUse []api.Change   `json:"inUse,omitempty"`
	Rest  record.Unknown `json:",embed"`
}

// String names the deployment in a message.
func (d *Deployment) String() string {
	if d.Place == OldPlace {
		return fmt.Sprintf("the old system (%s)", d.Info.Version)
	}
	if d.Info.Version == "" {
		return fmt.Sprintf("deployment %d", d.Info.ID)
	}
	return fmt.Sprintf("%s (deployment %d)", d.Info.Version, d.Info.ID)
}

// NoteHeldBack records which of the node's changes hold the image's back.
func (d *Deployment) NoteHeldBack(changes []api.Change) {
	held := HeldBack(changes)
	paths := Conflicts(held)
	d.HeldBack, d.Conflicts = len(held), paths[:min(len(paths), maxConflicts)]
	d.InUse = InUse(changes)
	d.InUse = d.InUse[:min(len(d.InUse), maxInUse)]
}

// InUse picks the applications' directories that do not get the image's files.
func InUse(changes []api.Change) []api.Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c api.Change) bool { return !c.Differs })
}

// HeldBack picks the changes that hold the image's back.
func HeldBack(changes []api.Change) []api.Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c api.Change) bool { return !c.HeldBack })
}

// Conflicts names the changes in /etc, by their paths below it.
func Conflicts(held []api.Change) (paths []string) {
	for _, c := range held {
		if path, ok := strings.CutPrefix(c.String(), "/etc/"); ok {
			paths = append(paths, path)
		}
	}
	return paths
}

// Block keeps a failed image from being tried again.
type Block struct {
	Info   deployment.Info `json:"info"`
	Reason Reason          `json:"reason"`
	// Quarantine stops every upgrade to the image. Without it, only automatic
	// retries of the same image with the same settings are stopped. One with
	// the reason NoVerdict stops nothing, and is only counted.
	Quarantine bool           `json:"quarantine"`
	Time       time.Time      `json:"time"`
	Rest       record.Unknown `json:",embed"`
}

// Refusal remembers a refused image, so that an automatic retry need not download it again.
type Refusal struct {
	Info    deployment.Info `json:"info"`
	Reason  reason.Code     `json:"reason"`
	Message string          `json:"message"`
	Time    time.Time       `json:"time"`
	// BootID and Firmware tell whether the node is still as it was.
	BootID   string         `json:"bootId,omitempty"`
	Firmware string         `json:"firmware,omitempty"`
	Rest     record.Unknown `json:",embed"`
}

// Mark notes when, and why, something began.
type Mark struct {
	Since  time.Time      `json:"since"`
	BootID string         `json:"bootId,omitempty"`
	Why    string         `json:"why,omitempty"`
	Rest   record.Unknown `json:",embed"`
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }
