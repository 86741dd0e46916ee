// Package reboot decides when and how a node reboots: weekly windows, logind,
// and the coordinators that let few nodes of a fleet go down at a time. Those
// that need Kubernetes are in its subpackages.
package reboot

import (
	"context"
	"time"
)

// Coordinator gives a node its turn to reboot.
//
// No method waits for anybody: one that cannot finish returns a *Wait, and is
// called again. Each is safe to repeat, also from a new process or a new boot.
// An Acquire that failed may still have taken the turn, so every Acquire is
// followed by a Release in the end. Calls must not overlap.
type Coordinator interface {
	// Acquire returns nil when the node has the turn, and is drained.
	Acquire(context.Context, Target) error
	// Reboot starts the reboot.
	Reboot(context.Context) error
	// Release undoes Acquire, or as much of it as is safe after that outcome.
	Release(context.Context, Target, Outcome) error
	// Report shows the node's status to the fleet.
	Report(context.Context, Status) error
}

// Target is what a reboot will try. It is empty for a reboot that tries nothing.
type Target struct {
	Version      string
	Digest       string
	ConfigDigest string
	// Found is when the node learnt of it.
	Found time.Time
	// Fault is for Release: why the target fell back, or after Succeeded, what is
	// wrong with the node now.
	Fault string
}

// Outcome is how a turn ended.
type Outcome string

const (
	// Succeeded means that the node rebooted, and its target is confirmed.
	Succeeded Outcome = "succeeded"
	// FellBack means that the target failed, and the node runs an older system.
	FellBack Outcome = "fell-back"
	// NodeFault means that the node runs an older system through no fault of the
	// target, which another node may try.
	NodeFault Outcome = "node-fault"
	// NoVerdict means that the node runs an older system because the target's
	// health could not be told, and that it will ask to try the target again.
	NoVerdict Outcome = "no-verdict"
	// Cancelled gives the turn up with no verdict on the target. It also frees
	// a turn that was kept after FellBack.
	Cancelled Outcome = "cancelled"
)

// State is what a node is doing about upgrades.
type State string

// The states. Each is a legal label value.
const (
	Idle       State = "idle"
	Paused     State = "paused"
	Staging    State = "staging"
	Waiting    State = "waiting"
	Draining   State = "draining"
	Rebooting  State = "rebooting"
	Confirming State = "confirming"
	RolledBack State = "rolled-back"
	Failing    State = "error"
)

// Status is what the fleet sees of a node.
type Status struct {
	State State
	// Message explains the state, for people.
	Message string
	// Reason is set while the node waits.
	Reason Reason
	// Since is when the wait began, or else the state.
	Since time.Time
	// OS, Version and Digest describe the running system.
	OS, Version, Digest string
	// NextVersion is the version that is on its way, if any.
	NextVersion string
	// Changes says in one line how that version differs from the running one.
	Changes string
	// Checked is when the node last learnt what its image or channel points at.
	Checked time.Time
}

// DrainOptions say which pods a drain evicts. The zero value evicts all that
// plainly can go.
type DrainOptions struct {
	// Skip leaves the node in service until it reboots.
	Skip bool
	// Taint keeps new pods off with a taint in place of a cordon.
	Taint bool
	// PodSelector and NamespaceSelector are label selectors. Only a pod that
	// matches both is evicted.
	PodSelector, NamespaceSelector string
	// Patience, if set, is how long a pod is waited for beyond its grace period.
	Patience time.Duration
	// Force evicts pods that no controller will replace.
	Force bool
	// DeleteEmptyDirData evicts pods that have emptyDir volumes.
	DeleteEmptyDirData bool
}

// None is the coordinator of a node that answers to nobody but logind.
type None struct{}

// Acquire has nobody to ask.
func (None) Acquire(context.Context, Target) error { return nil }

// Reboot is Now.
func (None) Reboot(ctx context.Context) error { return Now(ctx) }

// Release has nothing to give back.
func (None) Release(context.Context, Target, Outcome) error { return nil }

// Report has nobody to tell.
func (None) Report(context.Context, Status) error { return nil }
