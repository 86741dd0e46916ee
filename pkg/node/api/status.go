package api

import "time"

// Status is the answer of `osupgrade status --json`.
type Status struct {
	Format int    `json:"format"`
	Layout Layout `json:"layout"`
	// Booted is nil offline.
	Booted      *int         `json:"booted"`
	Next        int          `json:"next"`
	Deployments []Deployment `json:"deployments"`
	Tracking    Tracking     `json:"tracking"`
	Quarantine  []Quarantine `json:"quarantine"`
	Waiting     []Wait       `json:"waiting"`
	// Degraded says why this boot runs without the data partition.
	Degraded string   `json:"degraded,omitempty"`
	Faults   []string `json:"faults"`
	// Staging is set while some run writes an image to the node.
	Staging *Staging `json:"staging,omitempty"`
	// Reset is set while one is under way.
	Reset *Reset `json:"reset,omitempty"`
	// UsrOverlay is set while /usr is writable, which ends with this boot.
	UsrOverlay bool `json:"usrOverlay,omitempty"`
	// SetAside lists the saved copies of node files that were replaced or orphaned.
	SetAside []Aside `json:"setAside,omitempty"`
}

// Deployment is one deployment in a Status.
type Deployment struct {
	ID           int       `json:"id"`
	State        State     `json:"state"`
	Version      string    `json:"version"`
	Image        string    `json:"image"`
	Digest       string    `json:"digest"`
	Resolved     string    `json:"resolved"`
	ConfigDigest string    `json:"configDigest"`
	Parent       int       `json:"parent,omitempty"`
	Place        string    `json:"place"`
	OS           string    `json:"os"`
	Kernel       string    `json:"kernel"`
	KernelArgs   []string  `json:"kernelArgs"`
	Signed       bool      `json:"signed"`
	Signers      []string  `json:"signers"`
	Created      time.Time `json:"created"`
	// ImageKernelArgs come from the image and its Family, and go before KernelArgs.
	ImageKernelArgs []string `json:"imageKernelArgs,omitempty"`
	Family          string   `json:"family,omitempty"`
	// Old marks the system that an adopted machine had, which is its last fallback. Version is its name.
	Old bool `json:"old,omitempty"`
	// Variant is the processor variant that the node selects from an index, such as v2.
	Variant string `json:"variant,omitempty"`
	// Summary says how the deployment differs from its Parent, in one printable line of under 300 characters. It is
	// empty if that could not be determined at staging.
	Summary string `json:"summary,omitempty"`
	// TriesLeft is set for a trial, and Reason and Message for a failure.
	TriesLeft *int    `json:"triesLeft,omitempty"`
	Reason    Failure `json:"reason,omitempty"`
	Message   string  `json:"message,omitempty"`
	Damage    string  `json:"damage,omitempty"`
	// Check is the health check that ended its trial, if one did.
	Check string `json:"check,omitempty"`
	// HeldBack counts the paths at which the node's version stays although the
	// image's has changed. Conflicts names up to 100 of them in /etc.
	HeldBack  int      `json:"heldBack,omitempty"`
	Conflicts []string `json:"conflicts,omitempty"`
	// InUse lists up to 20 applications' directories that keep another image's files.
	InUse []Change `json:"inUse,omitempty"`
}

// Reset is a return to the image's state.
type Reset struct {
	// State is StateStaged until a boot begins it, and StateTrial until the fresh system is
	// healthy. With StateFailed the next boot has the old state.
	State State     `json:"state"`
	Since time.Time `json:"since"`
	Keep  []string  `json:"keep"`
}

// Tracking says what the agent follows.
type Tracking struct {
	Image  string `json:"image"`
	Paused bool   `json:"paused"`
	// Reason is one of the PausedBy constants.
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// The reasons why tracking is paused.
const (
	PausedByRollback = "rollback"
	PausedByImage    = "explicit-image"
	PausedByMenu     = "menu"
)

// Quarantine is an image that is refused because it failed here.
type Quarantine struct {
	Version string    `json:"version"`
	Digest  string    `json:"digest"`
	Reason  Failure   `json:"reason"`
	Since   time.Time `json:"since"`
}

// Wait is something that holds an upgrade up.
type Wait struct {
	Reason string    `json:"reason"`
	For    string    `json:"for"`
	Since  time.Time `json:"since"`
}

// Find gives the deployment with that number, or nil.
func (s Status) Find(id int) *Deployment {
	for i := range s.Deployments {
		if s.Deployments[i].ID == id {
			return &s.Deployments[i]
		}
	}
	return nil
}

// Layout says where deployments live.
type Layout string

// The layouts.
const (
	AB        Layout = "ab"
	Snapshots Layout = "snapshot"
	// Directory is the layout of an adopted machine.
	Directory Layout = "directory"
)

// State is where a deployment stands.
type State string

// The states.
const (
	StateStaged State = "staged"
	StateTrial  State = "trial"
	StateGood   State = "good"
	StateFailed State = "failed"
)

// Failure says why a deployment failed.
type Failure string

// The first three are the image's fault, and quarantine it.
const (
	FailureNoBoot       Failure = "no-boot"
	FailureChecks       Failure = "checks"
	FailureRolledBack   Failure = "rolled-back"
	FailureNotAttempted Failure = "not-attempted"
	FailureNodeFault    Failure = "node-fault"
	// FailureNoVerdict means that the trial's health could not be determined. The image is tried again.
	FailureNoVerdict Failure = "no-verdict"
)

// BlamesImage reports whether the failure is the image's fault.
func (f Failure) BlamesImage() bool {
	return f != FailureNotAttempted && f != FailureNodeFault && f != FailureNoVerdict
}

// Event is one entry of `osupgrade history --json`.
type Event struct {
	Time       time.Time `json:"time"`
	Event      string    `json:"event"`
	Deployment int       `json:"deployment,omitempty"`
	Version    string    `json:"version,omitempty"`
	Image      string    `json:"image,omitempty"`
	Digest     string    `json:"digest,omitempty"`
	Reason     string    `json:"reason,omitempty"`
	Message    string    `json:"message,omitempty"`
	// Check and Output are those of a health check or a hook that failed.
	Check  string `json:"check,omitempty"`
	Output string `json:"output,omitempty"`
	// BootID is the boot that failed. NoJournal is set if the running system's
	// journalctl cannot open it.
	BootID    string `json:"bootId,omitempty"`
	NoJournal bool   `json:"noJournal,omitempty"`
	Units     []Unit `json:"units,omitempty"`
}

// Unit is a systemd unit that failed or hung, with its last lines in the journal.
type Unit struct {
	Name string   `json:"name"`
	Log  []string `json:"log,omitempty"`
}
