// Package machine is the seam between the flow and what it acts on.
package machine

import (
	"context"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/bootorder"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/hooks"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Machine is the booted host or an offline disk.
type Machine interface {
	// Open locks the machine, and gives its parts until they are closed.
	Open(context.Context, Access) (*Parts, error)
	System
}

// System answers for what runs on the machine. On an offline disk nothing does.
// It takes no lock.
type System interface {
	// Working notes what works now, and so must work in a trial.
	Working(context.Context) (state.Arming, error)
	// CheckHealth runs a trial's checks, with the extra ones last: once, or with
	// wait up to the trial's deadline. One that fails gives a *health.Failure.
	CheckHealth(ctx context.Context, trial *state.Deployment, wait bool, extra []health.Check) error
	// Observe runs the checks once on a good system, and gives the first that fails.
	Observe(ctx context.Context, before state.Arming) *health.Failure
	// RunningRoot is the tree of the system that runs, or "". Any user may read it.
	RunningRoot() string
	// DataInUse gives the data partition if the system runs on it.
	DataInUse() (persist.Dir, bool)
	// Hooks lists a stage's hooks. LockHooks waits until no other process runs those that are owed.
	Hooks(state.HookStage) ([]hooks.Hook, error)
	LockHooks(context.Context) (release func(), err error)
	// TrialTimeLeft is the time until the guard ends this boot, if it has one.
	TrialTimeLeft() (left time.Duration, limited bool)
	// OverlayUsr makes /usr writable until the next boot, and reports whether it was not so already.
	OverlayUsr(context.Context) (changed bool, err error)
	// EndTrial lets a confirmed system stay up whatever its health.
	EndTrial()
	// FailedUnits gives the suspects and the other units that failed in this boot.
	FailedUnits(ctx context.Context, suspects []string) []state.Unit
	// StagingDir is where a run that stages an image tells status how far it is.
	StagingDir() (live.StagingDir, error)
	// CompleteStatus and CompleteEvent add what only a running system knows.
	CompleteStatus(*api.Status)
	CompleteEvent(context.Context, *api.Event)
	// Findings are the system's own checks for doctor. It was installed at that time.
	Findings(ctx context.Context, installed time.Time) []api.Finding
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
	// Undo takes an adoption back. It gives no Order if there is none.
	Undo
)

// Writes reports whether anything may be changed.
func (a Access) Writes() bool { return a >= WriteVerdict }

// Parts is an open machine.
type Parts struct {
	// Booted is the running deployment. It and BootID are zero if nothing runs.
	Booted int
	BootID string
	// Lock and Store are nil if only the records can be read. Close releases both.
	Lock  *lock.Lock
	Store store.Store
	Order bootorder.Order
	Boot  persist.Boot
	// BootFault says why Boot is empty, and Repairs what opening has mended.
	BootFault error
	Repairs   []string
	// Adoption is nil unless the machine is adopted.
	Adoption *adopted.Machine
	Disk
}

// Disk is the rest of an open machine.
type Disk interface {
	// Data mounts the data partition when it is first asked for, since status and
	// rollback work without it.
	Data() (persist.Dir, error)
	// Etc stands for /etc while that deployment is in use. It is "" for the real one.
	Etc(id int) (string, error)
	// MendData lets e2fsck mend the data partition, or empties it.
	MendData(context.Context, DataRepair) error
	// Hardware is that of the machine that boots the disk.
	Hardware() Hardware
	// Findings are the disk's own checks for doctor.
	Findings() []api.Finding
	Close() error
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
