// Package health decides whether a booted system works well enough to be kept.
//
// A [Check] is a condition that every system must meet. A [Duty] compares a system with the one before it:
// arming stores the duty's notes in [state.Arming], and the trial, like a canary's soak, must find each noted
// thing working again. A note has a [Line], such as "port:5432", which is its name in doctor, history and
// health.ignore. A [Miss] is retried until health.timeout, unless it is final.
//
// To add a duty, implement [Duty] in a package of its own, and list it in internal/host/duties.go. A test can
// run one duty alone with [NoteDuties] and [CheckOf].
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/network"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	retryInterval = 2 * time.Second

	// lastRound is how long past the deadline a round may run. It ends before the trial's guard reboots the
	// node, so that the failing check gets recorded.
	lastRound = 20 * time.Second

	// finalAfter is how long a final failure must last to end the trial. Any unit is down for a moment when
	// somebody restarts it.
	finalAfter = 8 * time.Second

	// outputLimit keeps a talkative check from filling the node's records.
	outputLimit = 2048
)

// Check is one condition. The error's text says what is wrong.
type Check struct {
	Name string
	Run  func(context.Context) error
	// alwaysRuns marks a check that runs even if an earlier one has failed. Its final failure
	// then ends the wait early.
	alwaysRuns bool
}

// Failure is a check that did not pass, with the end of its output.
type Failure struct {
	Name   string
	Output string
	Units  []string // the units to blame, if the check knows them
	// Reason is set if the failure is not the image's fault.
	Reason state.Reason
	// Lines are the entries of health.ignore that would excuse it.
	Lines []string
	// Final is set if nothing will try again.
	Final bool
	// StrandsData is set if a service would run without its data once the failure is excused.
	StrandsData bool
	// Timeout is the value of health.timeout, if it is known.
	Timeout time.Duration

	// booting is set while the boot is under way. No failure is final then, and further checks
	// would only slow the boot.
	booting bool
}

// Record gives the failure as the node's history keeps it. Any user may read the message.
func (f *Failure) Record() state.Failure {
	message := fmt.Sprintf("the check %s still failed at health.timeout", f.Name)
	if f.Final {
		message = fmt.Sprintf("the check %s failed, and nothing was going to try again", f.Name)
	} else if f.Timeout > 0 {
		message += fmt.Sprintf(" (%v)", f.Timeout)
	}
	return state.Failure{Reason: cmp.Or(f.Reason, state.Checks), Check: f.Name, Output: f.Output, Message: message + f.advice()}
}

// advice ends with the setting that excuses the failure, so that it can be pasted.
func (f *Failure) advice() string {
	if len(f.Lines) == 0 {
		return ""
	}
	setting := fmt.Sprintf("add this to a .yaml file in /etc/osupgrade/config.d: health: {ignore: ['%s']}", strings.Join(f.Lines, "', '"))
	if f.StrandsData {
		return ". A service's data needs a migration: osupgrade history says which. Only to go on WITHOUT that data, " + setting
	}
	return ". If the node need not do this any more, " + setting
}

func (f *Failure) Error() string { return fmt.Sprintf("health check %s failed: %s", f.Name, f.Output) }

// ForTrial returns the checks of the booted trial.
func ForTrial(d *state.Deployment, duties ...Duty) []Check {
	return standardChecks(d.Info.Image, *cmp.Or(d.Armed, &state.Arming{}), false, duties)
}

// Observe runs the checks once on any running system, and gives the first that
// fails. It starts no unit. They have until ctx's deadline, if it has one.
func Observe(ctx context.Context, before state.Arming, duties ...Duty) *Failure {
	timeout := lastRound
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline)
	}
	return round(ctx, standardChecks("", before, true, duties), timeout)
}

// standardChecks puts boot-complete.target late, since its units are started only once.
func standardChecks(image string, before state.Arming, observe bool, duties []Duty) []Check {
	checks := []Check{
		{Name: "config", Run: func(ctx context.Context) error { return finalAfterBoot(ctx, settingsReadable(config.Source{}, image)) }},
		{Name: "default-target", Run: defaultTarget},
		{Name: "data", Run: func(context.Context) error { return nodeFault(dataMounted(live.Data)) }},
	}
	if before.Route {
		checks = append(checks, Check{Name: "default-route", Run: defaultRoute})
	}
	if before.Reach != nil {
		checks = append(checks, Check{Name: "network", Run: func(ctx context.Context) error { return network.Check(ctx, *before.Reach) }})
	}
	var late []Check
	for _, duty := range duties {
		if _, early := duty.(EarlyDuty); early {
			checks = append(checks, CheckOf(duty, before, nodeConfig))
		} else {
			late = append(late, CheckOf(duty, before, nodeConfig))
		}
	}
	for _, duty := range ownDuties(nil, nil) {
		check := CheckOf(duty, before, nodeConfig)
		check.alwaysRuns = true
		checks = append(checks, check)
	}
	checks = append(checks, Check{Name: "boot-complete", Run: func(ctx context.Context) error { return bootComplete(ctx, observe) }})
	return slices.Concat(checks, late, executables("/usr/lib/osupgrade/health.d", "/etc/osupgrade/health.d"))
}

func nodeFault(err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Output: err.Error(), Reason: state.NodeFault}
}

// Wait runs the checks in order until all pass in one round, and calls waiting, if given, after each
// round that fails. It runs at least one round. It returns the last *Failure once the deadline has
// passed, or sooner if that is final.
func Wait(ctx context.Context, checks []Check, deadline time.Time, waiting func(*Failure)) error {
	var finalSince time.Time
	for {
		began := time.Now()
		failure := round(ctx, checks, max(time.Until(deadline), 0)+lastRound)
		if failure == nil {
			return nil
		}
		if !failure.Final {
			finalSince = time.Time{}
		} else if finalSince.IsZero() {
			finalSince = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err() // being stopped says nothing about the system's health
		case !time.Now().Before(deadline), failure.Final && time.Since(finalSince) >= finalAfter:
			return failure
		case waiting != nil:
			waiting(failure)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(retryInterval-time.Since(began), retryInterval/4), time.Until(deadline))):
		}
	}
}

// round runs the checks, and returns the first failure, since later checks depend on earlier ones. But if that
// failure would only be retried, and an alwaysRuns check has a final one, it returns the final one.
func round(ctx context.Context, checks []Check, timeout time.Duration) *Failure {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for i, check := range checks {
		first := failureOfCheck(ctx, check)
		if first == nil {
			continue
		}
		if first.Final || first.Reason != "" || first.booting {
			return first
		}
		for _, later := range checks[i+1:] {
			if !later.alwaysRuns || ctx.Err() != nil {
				continue
			}
			if f := failureOfCheck(ctx, later); f != nil && f.Final {
				return f
			}
		}
		return first
	}
	return nil
}

func failureOfCheck(ctx context.Context, check Check) *Failure {
	err := run(ctx, check)
	if err == nil {
		return nil
	}
	f := Failure{Output: err.Error()}
	if own, ok := errors.AsType[*Failure](err); ok {
		f = *own
	}
	f.Name, f.Output = check.Name, lastBytes(f.Output)
	return &f
}

var errNoAnswer = errors.New("did not finish in time")

// run returns on time even if the check cannot be interrupted, as when systemd hangs.
func run(ctx context.Context, check Check) error {
	done := make(chan error, 1)
	go func() { done <- check.Run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(2 * pipeDelay):
		return errNoAnswer
	}
}

func lastBytes(s string) string {
	if len(s) > outputLimit {
		s = "..." + s[len(s)-outputLimit+3:]
	}
	return strings.ToValidUTF8(strings.TrimSpace(s), "?")
}
