// Package machine finds what the flow acts on, locks it, and opens its layout.
package machine

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Machine is the booted host or an offline disk.
type Machine interface {
	// Open locks the machine, and gives its parts until they are closed.
	Open(context.Context, Access) (*Parts, error)
	// StagingDir is where a run that stages an image tells status how far it is. It takes no lock.
	StagingDir() (live.StagingDir, error)
	// String names the machine in a message.
	String() string
}

// Access is what a machine is opened for.
type Access int

const (
	// ReadRecords is cheap enough to poll, and on a running system takes no lock.
	ReadRecords Access = iota
	// ReadUnlessBusy is Read, or ReadRecords where Read would have to wait or lacks root.
	ReadUnlessBusy
	// Read works beside any writer, which removes no deployment meanwhile.
	Read
	// PlanUndo is Undo for a dry run, and writes nothing.
	PlanUndo
	// WriteVerdict is WriteOrder for a boot or a trial's verdict, which have no time to check each deployment.
	WriteVerdict
	// WriteOrder changes the boot order and the records.
	WriteOrder
	// Repair is WriteOrder that first mends the boot partition's filesystem.
	Repair
	// WriteStore changes the deployments too.
	WriteStore
	// Undo takes an adoption back. If there is none, it gives an empty Layout.
	Undo
)

// Writes reports whether anything may be changed.
func (a Access) Writes() bool { return a >= WriteVerdict }

// Parts is an open machine.
type Parts struct {
	// Booted is the running deployment. It and BootID are zero if nothing runs.
	Booted int
	BootID string
	// Lock and Layout.Store are nil if only the records can be read.
	Lock   *lock.Lock
	Layout layout.Parts
	// BootFault says why the boot partition could not be mounted, and Repairs lists what opening has repaired.
	BootFault error
	Repairs   []string
	// Adoption is nil unless the machine is adopted.
	Adoption *adopted.Layout
	// Hardware looks at the machine that boots the disk.
	Hardware func() Hardware
	// Close unmounts everything, and releases the lock.
	Close func() error
}

// Hardware is what an image has to suit, as far as it is known.
type Hardware struct {
	// Arch is as Go names it. MaxVariant is the highest that the processor runs, or "".
	Arch, MaxVariant string
	// Drivers lead to the disk.
	Drivers []partition.Driver
	// Programs assemble an adopted machine's root, and Filesystems hold its boot order.
	Programs, Filesystems []string
}
