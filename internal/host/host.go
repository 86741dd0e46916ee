// Package host is what only a running system has: health, hooks, a trial's guard and a journal.
// An offline disk has no Host.
package host

import (
	"context"
	"time"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/hooks"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Host is a running system. None of its parts takes the node's lock.
type Host struct {
	Files   Files
	Health  Health
	Hooks   Hooks
	Guard   Guard
	Reports Reports
}

// Running is the system that this process runs on.
func Running() *Host {
	return &Host{Files: files{}, Health: checks{}, Hooks: HooksIn("/", live.HooksLock), Guard: guard{}, Reports: reports{}}
}

// Files says where the running system's files are.
type Files interface {
	// Root is the system's tree. Any user may read it.
	Root() string
	// Etc is the system's /etc, in the form that config.Source takes.
	Etc() string
	// Data gives the data partition, unless this boot runs without it.
	Data() (dir persist.Dir, mounted bool)
	// OverlayUsr makes /usr writable until the next boot. It reports false if /usr was writable already.
	OverlayUsr(context.Context) (changed bool, err error)
}

// Health judges the running system.
type Health interface {
	// Working notes what works now, and so must work in a trial.
	Working(context.Context) (state.Arming, error)
	// Check runs a trial's checks: once, or with wait until the trial's deadline.
	// A check that fails gives a *health.Failure.
	Check(ctx context.Context, trial *state.Deployment, wait bool) error
	// Observe runs the checks once on a good system, and gives the first that fails.
	Observe(ctx context.Context, before state.Arming) *health.Failure
	// FailedUnits gives the suspects, and the other units that failed in this boot.
	FailedUnits(ctx context.Context, suspects []string) []state.Unit
}

// Hooks finds the running system's hooks.
type Hooks interface {
	List(state.HookStage) ([]hooks.Hook, error)
	// Lock waits until no other process is running hooks that are owed.
	Lock(context.Context) (release func(), err error)
}

// Guard reboots a trial that is not confirmed in time.
type Guard interface {
	// TimeLeft is the time until that reboot. limited is false if this boot has no guard.
	TimeLeft() (left time.Duration, limited bool)
	// Stop lets a confirmed system stay up, whatever its health.
	Stop()
}

// Reports adds what only a running system knows to status, history and doctor.
type Reports interface {
	CompleteStatus(*api.Status)
	CompleteEvent(context.Context, *api.Event)
	// Findings takes the time at which the system was installed.
	Findings(ctx context.Context, installed time.Time) []api.Finding
}
