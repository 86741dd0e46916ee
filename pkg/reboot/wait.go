// Package reboot decides when and how a node reboots: weekly windows, logind,
// and the coordinators that let one node of a fleet go down at a time.
package reboot

import (
	"fmt"

	"github.com/osupgrade/osupgrade/internal/fault"
)

// Wait is the error of a step that cannot be taken yet. Ask again later.
type Wait struct {
	// Reason is a short word from a fixed set, fit for a metric's label.
	Reason string
	// For completes the sentence "waiting for ...".
	For string
}

// Waitf returns a *Wait, classified so that a command exits with "try later".
func Waitf(reason, format string, args ...any) error {
	return fault.Later.Wrap(reason, &Wait{Reason: reason, For: fmt.Sprintf(format, args...)})
}

func (w *Wait) Error() string { return "waiting for " + w.For }
