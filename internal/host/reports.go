package host

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/host/overlay"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

type reports struct{}

func (reports) CompleteStatus(status *api.Status) {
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
func (reports) CompleteEvent(ctx context.Context, e *api.Event) {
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
func (reports) Findings(ctx context.Context, installed time.Time) []api.Finding {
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
	healthy := finding.OK(finding.Health, "the health checks pass")
	if failure := health.Observe(ctx, state.Arming{}, duties()...); failure != nil {
		healthy = finding.Warning(finding.Health, failure.Error(), "mend it, or the next trial fails on it too")
	}
	return append([]api.Finding{clock, watchdog, healthy}, requirements(ctx)...)
}

// requirements says what a trial would be held to if it were armed now.
func requirements(ctx context.Context) (findings []api.Finding) {
	if os.Geteuid() != 0 {
		return nil // only root sees what other processes hold
	}
	working, err := health.Working(ctx, duties()...)
	if err != nil {
		return []api.Finding{finding.Warning(finding.Required, err.Error(), "repair that, or no upgrade can be armed")}
	}
	required, _ := health.Required(working) // the check on the configuration reports that error
	for _, duty := range slices.Sorted(maps.Keys(required.ByDuty)) {
		findings = append(findings, finding.OK(finding.Duty(duty), "the next trial requires "+strings.Join(required.ByDuty[duty], ", ")))
	}
	if len(required.Excused) > 0 {
		findings = append(findings, finding.OK(finding.Required, "health.ignore excuses "+strings.Join(required.Excused, ", ")))
	}
	if len(required.Unmatched) > 0 {
		findings = append(findings, finding.Warning(finding.Required, "the node does nothing now that matches these entries of health.ignore: "+strings.Join(required.Unmatched, ", "),
			"spell them as the lines above do, or delete them if they are no longer needed"))
	}
	return findings
}
