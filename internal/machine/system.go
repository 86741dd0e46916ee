package machine

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/hooks"
	"github.com/osupgrade/osupgrade/internal/host/overlay"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/live/lockup"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Working implements System.
func (Booted) Working(ctx context.Context) (state.Arming, error) {
	return health.Working(ctx, duties()...)
}

// RunningRoot implements System.
func (Booted) RunningRoot() string { return "/" }

// DataInUse implements System.
func (Booted) DataInUse() (persist.Dir, bool) { return live.Data, live.Mounted(live.Data) }

// FailedUnits implements System.
func (Booted) FailedUnits(ctx context.Context, suspects []string) []state.Unit {
	return health.Explain(ctx, suspects)
}

// CheckHealth implements System.
func (Booted) CheckHealth(ctx context.Context, trial *state.Deployment, wait bool, extra []health.Check) error {
	checks := append(health.ForTrial(trial, duties()...), extra...)
	if !wait {
		return health.Wait(ctx, checks, time.Now(), nil)
	}
	defer func() { _ = live.ClearWait("confirm") }() // the next boot clears it too
	var last string
	return health.Wait(ctx, checks, time.Now().Add(live.ReadFacts().Left()), func(f *health.Failure) {
		if f.Name != last {
			logrus.Infof("waiting: %v", f)
		}
		last = f.Name
		if err := live.SetWait("confirm", "check", "the health check "+f.Name); err != nil {
			logrus.Debug(err)
		}
	})
}

// Observe implements System.
func (Booted) Observe(ctx context.Context, before state.Arming) *health.Failure {
	return health.Observe(ctx, before, duties()...)
}

// Hooks implements System.
func (Booted) Hooks(stage state.HookStage) ([]hooks.Hook, error) { return hooks.Find("/", stage) }

// LockHooks implements System.
func (Booted) LockHooks(ctx context.Context) (func(), error) {
	held, err := lock.Await(ctx, live.HooksLock, 24*time.Hour)
	return func() { _ = held.Release() }, err // it was only locked, never written
}

// TrialTimeLeft implements System.
func (Booted) TrialTimeLeft() (time.Duration, bool) {
	facts := live.ReadFacts()
	return facts.Left(), facts.Guard != 0
}

// OverlayUsr implements System.
func (Booted) OverlayUsr(ctx context.Context) (changed bool, err error) {
	if os.Geteuid() != 0 {
		return false, fault.Usage.Errorf(reason.NeedsRoot, "this needs root, to mount the overlay: run it with sudo")
	}
	held, err := lock.Await(ctx, live.Overlay+".lock", time.Minute)
	if err != nil {
		return false, err
	}
	changed, err = overlay.Cover(live.Overlay, overlay.Dirs)
	if errors.Is(err, syscall.ENODEV) {
		err = fault.Failed.Errorf(reason.NoOverlayFS, "this kernel has no overlayfs (%w): put the module overlay in the image", err)
	}
	return changed, errors.Join(err, held.Release())
}

// EndTrial takes the guard and the watchdog away.
func (Booted) EndTrial() {
	if err := live.StopGuard(); err != nil {
		logrus.Warnf("the trial's guard stays until its deadline: %v", err)
	}
	if err := lockup.Booted.End(); err != nil {
		logrus.Warnf("a lock-up panics the kernel until the next boot: %v", err)
	}
	reload, err := live.EndTrial()
	if reload {
		err = syscall.Kill(1, syscall.SIGHUP) // systemd's daemon-reload
	}
	if err != nil {
		logrus.Warnf("the trial's watchdog stays on until the next boot: %v", err)
	}
}

// CompleteStatus implements System.
func (Booted) CompleteStatus(status *api.Status) {
	facts := live.ReadFacts()
	if status.Degraded = facts.Degraded; facts.Unmerged != "" {
		status.Faults = append(status.Faults, "this boot could not "+facts.Unmerged+"; the next tries again")
	}
	if facts.Stages != "" {
		status.Faults = append(status.Faults, "a configuration stage failed: "+facts.Stages)
	}
	status.UsrOverlay, _ = overlay.Covers("/usr") // from init=/bin/sh there is no mount table, and no overlay
	for _, w := range live.Waits() {
		status.Waiting = append(status.Waiting, api.Wait{Reason: w.Reason, For: w.For, Since: w.Since})
	}
}

// CompleteEvent reads the journal for a trial that crashed, and so recorded nothing itself.
func (Booted) CompleteEvent(ctx context.Context, e *api.Event) {
	if e.BootID == "" {
		return
	}
	e.NoJournal = !health.JournalHas(ctx, e.BootID)
	if len(e.Units) == 0 && e.Reason == string(state.NoBoot) {
		for _, u := range health.FailedUnits(ctx, e.BootID) {
			e.Units = append(e.Units, api.Unit{Name: u.Name, Log: u.Log})
		}
	}
}

// Findings are only warnings, since the next image may be what mends them.
func (b Booted) Findings(ctx context.Context, installed time.Time) []api.Finding {
	if _, err := deployment.Booted(); err != nil {
		return nil // an adopted machine's old system has no trials
	}
	clock := finding.OK(finding.Clock, "the clock is plausible")
	if now := time.Now().UTC(); now.Before(installed.Add(-24 * time.Hour)) {
		clock = finding.Warning(finding.Clock, "the clock says "+now.Format(time.DateOnly)+", before this system was installed", "set it, or certificates will be refused")
	}
	watchdog := finding.OK(finding.Watchdog, "a watchdog guards trials")
	// To open the device would be to arm it.
	if _, err := os.Stat("/sys/class/watchdog/watchdog0"); err != nil {
		watchdog = finding.OK(finding.Watchdog, "there is no hardware watchdog; the kernel's lock-up detectors guard trials")
	}
	checks := finding.OK(finding.Health, "the health checks pass")
	if failure := b.Observe(ctx, state.Arming{}); failure != nil {
		checks = finding.Warning(finding.Health, failure.Error(), "mend it, or the next trial fails on it too")
	}
	return append([]api.Finding{clock, watchdog, checks}, b.requirements(ctx)...)
}

// requirements says what a trial would be held to if it were armed now.
func (b Booted) requirements(ctx context.Context) (findings []api.Finding) {
	if os.Geteuid() != 0 {
		return nil // only root sees what other processes hold
	}
	working, err := b.Working(ctx)
	if err != nil {
		return []api.Finding{finding.Warning(finding.Required, err.Error(), "repair that, or no upgrade can be armed")}
	}
	required, _ := health.Required(working) // the check on the configuration reports that error
	for _, duty := range slices.Sorted(maps.Keys(required)) {
		findings = append(findings, finding.OK(finding.Duty(duty), "a trial must find again: "+strings.Join(required[duty], ", ")))
	}
	return findings
}
