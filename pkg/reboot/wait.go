package reboot

import (
	"errors"
	"fmt"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// Reason says what the node waits for. It is a valid value for a metric's label.
type Reason string

// The reasons that coordinators give.
const (
	ReasonLock      Reason = "lock"      // other nodes have the turn
	ReasonGroup     Reason = "group"     // another group goes first
	ReasonHalted    Reason = "halted"    // the image failed on another node
	ReasonCanary    Reason = "canary"    // one other node tries the image first
	ReasonSoak      Reason = "soak"      // this node is the canary, and has to stay healthy
	ReasonBudget    Reason = "budget"    // too many nodes are down
	ReasonQuorum    Reason = "quorum"    // another member of etcd is down, or has a turn
	ReasonPaused    Reason = "paused"    // somebody has paused the fleet, or holds this node back
	ReasonOperator  Reason = "operator"  // an outside program has the next move
	ReasonDrain     Reason = "drain"     // the node has the turn, and pods are left on it
	ReasonInhibitor Reason = "inhibitor" // logind will not reboot yet
	ReasonNode      Reason = "node"      // the Kubernetes Node is not Ready, or is being deleted
	ReasonHeld      Reason = "held"      // the turn is kept after a fallback, to stop the rollout
)

// Wait is the error of a step that cannot be taken yet.
type Wait struct {
	Reason Reason
	// For completes the sentence "waiting for ...".
	For string
	// Retry, if set, is the minimum average interval between attempts.
	Retry time.Duration
}

// Waitf returns a *Wait.
func Waitf(code Reason, format string, args ...any) error {
	return &Wait{Reason: code, For: fmt.Sprintf(format, args...)}
}

func (w *Wait) Error() string { return "waiting for " + w.For }

// Unwrap makes a command that returns w exit with "try later".
func (w *Wait) Unwrap() error { return fault.Later.Wrap(reason.Code(w.Reason), errors.New(w.Error())) }
