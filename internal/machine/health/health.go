// Package health decides whether a booted system is fit to be kept.
//
// A [Check] is a condition that every system must meet. A [Duty] compares a system with the one
// before it: arming stores the duty's notes in [state.Arming], and the trial, like a canary's soak,
// must find each of them again. A note has a [Line], such as "port:5432", by which doctor and
// history name it and health.ignore excuses it. A [Miss] is retried until health.timeout, unless
// it is final.
//
// To add a duty, implement [Duty] in a package of its own, and list it in internal/machine/duties.go.
// [NoteDuties] and [CheckOf] run one by itself, as a test does.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/machine/network"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	retryInterval = 2 * time.Second

	// lastRound is how long past the deadline a round may run. It ends before the
	// guard of a trial reboots the node, so that the failing check gets recorded.
	lastRound = 20 * time.Second

	// outputLimit keeps a talkative check from filling the node's records.
	outputLimit = 2048
)

// Check is one condition. The error's text says what is wrong.
type Check struct {
	Name string
	Run  func(context.Context) error
}

// Failure is a check that did not pass, with the end of what it said.
type Failure struct {
	Name   string
	Output string
	Units  []string // those to blame, where the check knows
	// Reason is set if the failure is not the image's fault.
	Reason state.Reason
	// Lines would excuse it, in health.ignore.
	Lines []string
	// Final is set if nothing will try again.
	Final bool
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
		{"config", func(context.Context) error { return settingsReadable(config.Source{}, image) }},
		{"default-target", defaultTarget},
		{"data", func(context.Context) error { return nodeFault(dataMounted(live.Data)) }},
	}
	if before.Route {
		checks = append(checks, Check{"default-route", defaultRoute})
	}
	if before.Reach != nil {
		checks = append(checks, Check{"network", func(ctx context.Context) error { return network.Check(ctx, *before.Reach) }})
	}
	checks = append(checks,
		Check{"services", func(ctx context.Context) error { return services(ctx, before.Services) }},
		Check{"boot-complete", func(ctx context.Context) error { return bootComplete(ctx, observe) }},
	)
	for _, duty := range duties {
		checks = append(checks, CheckOf(duty, before, nodeConfig))
	}
	return append(checks, executables("/usr/lib/osupgrade/health.d", "/etc/osupgrade/health.d")...)
}

func nodeFault(err error) error {
	if err == nil {
		return nil
	}
	return &Failure{Output: err.Error(), Reason: state.NodeFault}
}

// Wait runs the checks in order until all pass in one round, and calls waiting,
// if given, after each round that fails. It runs at least one round, and returns
// the last *Failure once the deadline has passed.
func Wait(ctx context.Context, checks []Check, deadline time.Time, waiting func(*Failure)) error {
	for {
		failure := round(ctx, checks, max(time.Until(deadline), 0)+lastRound)
		switch {
		case failure == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err() // being stopped says nothing of the system's health
		case !time.Now().Before(deadline):
			return failure
		case waiting != nil:
			waiting(failure)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(retryInterval, time.Until(deadline))):
		}
	}
}

// round stops at the first failure, since later checks assume the earlier ones.
func round(ctx context.Context, checks []Check, timeout time.Duration) *Failure {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, check := range checks {
		if err := run(ctx, check); err != nil {
			f, ok := errors.AsType[*Failure](err)
			if !ok {
				f = &Failure{Output: err.Error()}
			}
			return &Failure{Name: check.Name, Output: lastBytes(f.Output), Units: f.Units, Reason: f.Reason, Lines: f.Lines, Final: f.Final}
		}
	}
	return nil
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
