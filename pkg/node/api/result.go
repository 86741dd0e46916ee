// Package api holds the results of package node. They are also the JSON that the osupgrade command prints.
package api

// Outcome says what a command that changes something has done.
type Outcome string

// The outcomes of success. Expect more in later releases.
const (
	Unchanged  Outcome = "unchanged"
	Installed  Outcome = "installed"
	Staged     Outcome = "staged"
	Armed      Outcome = "armed"
	Confirmed  Outcome = "confirmed"
	RolledBack Outcome = "rolled-back"
	Pruned     Outcome = "pruned"
	Repaired   Outcome = "repaired"
	Restored   Outcome = "restored"
	DryRun     Outcome = "dry-run"
	Rebooting  Outcome = "rebooting"
	Cancelled  Outcome = "cancelled"
	Released   Outcome = "released"
	Undone     Outcome = "undone"
	Finished   Outcome = "finished"
	Amended    Outcome = "amended"
	Available  Outcome = "available"
	Overlaid   Outcome = "overlaid"
	Extracted  Outcome = "extracted"
	Exported   Outcome = "exported"
	Published  Outcome = "published"
	Paused     Outcome = "paused"
	Resumed    Outcome = "resumed"
)

// The outcomes that go with an error.
const (
	Errored Outcome = "error"
	Refused Outcome = "refused"
	Waiting Outcome = "waiting"
)

// Result is the answer of a command that changes something.
type Result struct {
	// Programs match on Outcome and Reason. Message is for people.
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	Message string  `json:"message"`

	Deployment int    `json:"deployment,omitempty"`
	Version    string `json:"version,omitempty"`
	Image      string `json:"image,omitempty"`
	Digest     string `json:"digest,omitempty"`

	Bytes   *Bytes   `json:"bytes,omitempty"`
	Preview *Preview `json:"preview,omitempty"`
	// Plan is set for a reset, and for an adoption that was not carried out.
	Plan *Plan `json:"plan,omitempty"`
	// Actions lists what a repair, a prune or a restore did.
	Actions []string `json:"actions,omitempty"`
	// SetAside is the name under which a restore has set the node's files aside.
	SetAside string `json:"setAside,omitempty"`
}

// Bytes says what a pull cost.
type Bytes struct {
	Fetched int64 `json:"fetched"`
	Reused  int64 `json:"reused"`
	Written int64 `json:"written"`
}

// Preview is what an upgrade would change.
type Preview struct {
	FromVersion string   `json:"fromVersion"`
	FromKernel  string   `json:"fromKernel"`
	ToKernel    string   `json:"toKernel"`
	KernelArgs  []string `json:"kernelArgs"`
	// AddedKernelArgs and RemovedKernelArgs count the image's own arguments too.
	AddedKernelArgs   []string `json:"addedKernelArgs"`
	RemovedKernelArgs []string `json:"removedKernelArgs"`
	// Fetch is what the upgrade would download, in bytes.
	Fetch int64 `json:"fetch"`
	// Delta says that a delta was found, and that it reproduces the image.
	Delta bool `json:"delta,omitempty"`
	// Conflicts lists what both the node and the image changed in /etc.
	Conflicts []string `json:"conflicts"`
	// HeldBack lists those too, and what the shared directories would hold back.
	HeldBack []Change `json:"heldBack"`
	// InUse lists the applications' directories that would not get the image's files.
	InUse []Change `json:"inUse"`
	// Replaces lists the deployments that would be removed to make room.
	Replaces []int `json:"replaces"`
}
