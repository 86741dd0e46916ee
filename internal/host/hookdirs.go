package host

import (
	"context"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/host/hooks"
	"github.com/osupgrade/osupgrade/internal/state"
)

// HooksIn gives the hooks of the system at root. The file is locked while hooks run that are owed.
func HooksIn(root, lockFile string) Hooks { return hookDirs{root, lockFile} }

type hookDirs struct{ root, lockFile string }

func (h hookDirs) List(stage state.HookStage) ([]hooks.Hook, error) { return hooks.Find(h.root, stage) }

func (h hookDirs) Lock(ctx context.Context) (func(), error) {
	held, err := lock.Await(ctx, h.lockFile, 24*time.Hour)
	return func() { _ = held.Release() }, err // it was only locked, never written
}

// noHooks is for a system that osupgrade did not install.
type noHooks struct{}

func (noHooks) List(state.HookStage) ([]hooks.Hook, error) { return nil, nil }
func (noHooks) Lock(context.Context) (func(), error)       { return func() {}, nil }
