package testmachine

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// running is the system that runs on a Machine. It has no services and no journal.
type running struct{ m *Machine }

func (m *Machine) host() *host.Host {
	r := running{m}
	return &host.Host{Files: r, Health: r, Guard: r, Reports: r, Hooks: host.HooksIn(filepath.Join(m.dir, "root"), filepath.Join(m.Run(), "hooks.lock"))}
}

func (h running) Root() string              { return h.m.Root() }
func (h running) Etc() string               { return h.m.Etc() }
func (h running) Data() (persist.Dir, bool) { return h.m.dataDir(), true }

func (running) OverlayUsr(context.Context) (bool, error) {
	return false, errors.New("a machine of directories mounts no overlay")
}

// Check gives up after one round.
func (h running) Check(ctx context.Context, trial *state.Deployment, _ bool) error {
	if failure := h.Observe(ctx, *cmp.Or(trial.Armed, &state.Arming{})); failure != nil {
		return failure
	}
	return health.Wait(ctx, h.m.extraChecks, time.Now(), nil)
}

func (h running) Working(ctx context.Context) (arming state.Arming, err error) {
	if h.m.Cluster != nil {
		err = health.NoteDuties(ctx, &arming, h.m.Cluster)
	}
	return arming, err
}

func (h running) Observe(ctx context.Context, before state.Arming) *health.Failure {
	if h.m.Sick || strings.HasPrefix(h.m.version, "sick") {
		return &health.Failure{Name: "database", Output: "it does not answer"}
	}
	if h.m.Cluster == nil {
		return nil
	}
	check := health.CheckOf(h.m.Cluster, before, h.m.Cluster.Config)
	failure, _ := errors.AsType[*health.Failure](health.Wait(ctx, []health.Check{check}, time.Now(), nil))
	return failure
}

func (running) FailedUnits(context.Context, []string) []state.Unit { return nil }

func (running) TimeLeft() (time.Duration, bool) { return 0, false }
func (h running) Stop()                         { h.m.onTrial = false }

func (running) CompleteStatus(*api.Status)                        {}
func (running) CompleteEvent(context.Context, *api.Event)         {}
func (running) Findings(context.Context, time.Time) []api.Finding { return nil }
