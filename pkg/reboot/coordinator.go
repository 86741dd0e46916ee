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
// No method blocks. A method that cannot finish returns a *Wait, and the caller tries again. Every method is safe
// to repeat, even from a new process or after a reboot. A failed Acquire may still have taken the turn, so the
// caller must always call Release eventually. Calls must not overlap.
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

// Target is the image that a reboot will try. It is empty for a plain reboot.
type Target struct {
	Version      string
	Digest       string
	ConfigDigest string
	// Found is when the node first saw the image.
	Found time.Time
	// Fault is used by Release. After FellBack it says why the target failed. After Succeeded it says what is wrong
	// with the node now, if anything.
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
	// NoVerdict means that the node runs an older system because the target's health could not be determined. The node
	// will ask to try the target again.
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
	// Since is when the wait began, or without a wait, when the state began.
	Since time.Time
	// OS, Version and Digest describe the running system.
	OS, Version, Digest string
	// NextVersion is the version that is on its way, if any.
	NextVersion string
	// Changes says in one line how that version differs from the running one.
	Changes string
	// Checked is when the node last resolved its image or channel.
	Checked time.Time
}

// DrainOptions say which pods a drain evicts. The zero value evicts every pod that is safe to evict.
type DrainOptions struct {
	// Skip leaves the node in service until it reboots.
	Skip bool
	// Taint keeps new pods off with a taint in place of a cordon.
	Taint bool
	// PodSelector and NamespaceSelector are label selectors. Only a pod that
	// matches both is evicted.
	PodSelector, NamespaceSelector string
	// Patience, if set, is how long to wait for a pod after its grace period.
	Patience time.Duration
	// Force evicts pods that no controller will replace.
	Force bool
	// DeleteEmptyDirData evicts pods that have emptyDir volumes.
	DeleteEmptyDirData bool
}

// None is the coordinator that takes no lock. Only logind's inhibitors can delay the reboot.
type None struct{}

// Acquire does nothing.
func (None) Acquire(context.Context, Target) error { return nil }

// Reboot calls Now.
func (None) Reboot(ctx context.Context) error { return Now(ctx) }

// Release does nothing.
func (None) Release(context.Context, Target, Outcome) error { return nil }

// Report does nothing.
func (None) Report(context.Context, Status) error { return nil }
