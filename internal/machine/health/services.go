package health

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	// steadyAfter is how long a service must have run to count as working, both
	// at arming and in the trial. It has to fit in lastRound.
	steadyAfter = 10 * time.Second

	// confirmUnit runs these checks, and ends with them.
	confirmUnit = "osupgrade-confirm.service"
)

func (u unit) isSteady() bool { return u.isRunning() && u.activeFor >= steadyAfter }

// Working notes what works on the running system, and so must work in a trial.
func Working(ctx context.Context, duties ...Duty) (state.Arming, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	services, err := steadyServices(ctx)
	if err != nil && initIsNotSystemd() {
		logrus.Warn("systemd is not running, so the trial is held to no service but those of health.units")
	} else if err != nil {
		// Later, because an agent that has drained the node should not give up its turn.
		return state.Arming{}, fault.Later.Errorf("no-systemd", "nothing is armed, since the services that must survive the upgrade are unknown: %w; try again when systemctl works", err)
	}
	arming := state.Arming{Route: hasDefaultRoute(), Services: services}
	if err := NoteDuties(ctx, &arming, duties...); err != nil {
		return state.Arming{}, fault.Later.Errorf("not-noted", "nothing is armed: %w", err)
	}
	return arming, nil
}

// initIsNotSystemd does not go by /run/systemd, which an initramfs leaves behind.
func initIsNotSystemd() bool {
	name, err := os.ReadFile("/proc/1/comm")
	return err == nil && string(name) != "systemd\n"
}

func steadyServices(ctx context.Context) (names []string, err error) {
	err = withSystemd(ctx, func(conn *dbus.Conn) error {
		listed, err := conn.ListUnitsByPatternsContext(ctx, []string{"running", "reloading"}, []string{"*.service"})
		if err != nil {
			return fmt.Errorf("list the services: %w", err)
		}
		_, err = findAfterSettling(ctx, conn, func(us *units) (justStarted []unit) {
			names = nil
			for _, item := range listed {
				switch u := us.get(item.Name); {
				case u.name == confirmUnit || !us.isEnabled(u, map[string]bool{}):
				case u.isSteady():
					names = append(names, u.name)
				case u.isRunning():
					justStarted = append(justStarted, u)
				}
			}
			return justStarted
		})
		return err
	})
	slices.Sort(names)
	return names, err
}

// services checks those that ran before the upgrade, and the units that the owner requires.
func services(ctx context.Context, before []string) error {
	c, err := config.Load(config.Source{})
	if err != nil {
		return err
	}
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		broken, err := findAfterSettling(ctx, conn, func(us *units) []unit { return us.broken(before, c.Health) })
		if err != nil {
			return err
		}
		return failureOf(broken)
	})
}

// findAfterSettling returns the units that find reports. If all of them are running and
// have only just started, it waits for them to become steady and calls find again.
func findAfterSettling(ctx context.Context, conn *dbus.Conn, find func(*units) []unit) ([]unit, error) {
	us := newUnits(ctx, conn)
	found := find(us)
	var wait time.Duration
	for _, u := range found {
		if !u.isRunning() {
			return found, us.err
		}
		wait = max(wait, steadyAfter-u.activeFor)
	}
	select {
	case <-ctx.Done():
		return nil, errNoAnswer
	case <-time.After(wait):
	}
	maps.DeleteFunc(us.known, func(_ string, u unit) bool { return u.isRunning() && !u.isSteady() })
	found = find(us)
	return found, us.err
}

func (us *units) broken(before []string, c config.Health) (broken []unit) {
	for _, name := range c.Units {
		if u := us.get(name); !u.isActive() || u.isRunning() && !u.isSteady() {
			broken = append(broken, u)
		}
	}
	for _, name := range before {
		u := us.get(name)
		listed := slices.ContainsFunc(broken, func(other unit) bool { return other.name == u.name })
		if !listed && !ignored(u, c.Ignore) && us.hasRegressed(u) {
			broken = append(broken, u)
		}
	}
	return broken
}

// hasRegressed judges a service that ran before the upgrade.
func (us *units) hasRegressed(u unit) bool {
	switch {
	case u.isSteady(), u.load == "not-found", u.load == "masked", !us.isEnabled(u, map[string]bool{}):
		return false
	case u.isActive():
		return u.isRunning() || u.kind != "oneshot"
	case u.active != "inactive":
		return true
	case u.skipped, us.anyActive(u.conflicts):
		return false
	}
	// An exit is in order for a service that has done its job, or is started on demand.
	return !u.hasFinished() || u.kind != "oneshot" && u.kind != "dbus" && !us.anyActive(u.triggeredBy)
}

// isEnabled reports whether an active target pulls u in, however indirectly.
// UnitFileState would not do: it misses a vendor's links in /usr, and takes an
// alias for enough.
func (us *units) isEnabled(u unit, seen map[string]bool) bool {
	return slices.ContainsFunc(u.wantedBy, func(name string) bool {
		if seen[name] {
			return false
		}
		seen[name] = true
		parent := us.get(name)
		return strings.HasSuffix(name, ".target") && parent.isActive() || us.isEnabled(parent, seen)
	})
}

func ignored(u unit, patterns []string) bool {
	return slices.ContainsFunc(u.names, func(name string) bool { return Excused(name, patterns) })
}
