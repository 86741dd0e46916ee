package health

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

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

// The facts of a note.
const (
	// oneshotFact marks a service that ran to its end, and has no process. Its value is lateOneshot if it
	// ended well after the default target was reached.
	oneshotFact, earlyOneshot, lateOneshot = "oneshot", "early", "late"
	// besideFact lists the other versions of a service that were there at the arming.
	besideFact = "beside"
	// serviceFact is the service that held a port or a directory.
	serviceFact = "service"
)

func (u unit) isSteady() bool { return u.isRunning() && u.activeFor >= steadyAfter }

func (us *units) steadyServices(ctx context.Context) (names []string, err error) {
	err = us.awaitSteady(ctx, func() (justStarted []unit) {
		names = nil
		for _, item := range us.listed(".service") {
			if item.SubState != "running" && item.ActiveState != "reloading" || item.Name == confirmUnit {
				continue
			}
			switch u := us.get(item.Name); {
			case !us.isEnabled(u):
			case u.isSteady():
				names = append(names, u.name)
			case u.isRunning():
				justStarted = append(justStarted, u)
			}
		}
		return justStarted
	})
	return names, err
}

// awaitSteady calls find. If all the units that it returns are running but have only just started, awaitSteady
// waits for them to become steady, and calls find again.
func (us *units) awaitSteady(ctx context.Context, find func() []unit) error {
	found := find()
	if len(found) == 0 || slices.ContainsFunc(found, func(u unit) bool { return !u.isRunning() }) {
		return us.err
	}
	var wait time.Duration
	for _, u := range found {
		wait = max(wait, steadyAfter-u.activeFor)
	}
	select {
	case <-ctx.Done():
		return errNoAnswer
	case <-time.After(wait):
	}
	maps.DeleteFunc(us.known, func(_ string, u unit) bool { return u.isRunning() && !u.isSteady() })
	find()
	return us.err
}

func noteServices(us *units, steady []string) (notes []state.Note, _ error) {
	for _, name := range steady {
		note := state.Note{Line: name}
		if others := us.otherVersions(name); len(others) > 0 {
			note.Facts = map[string]string{besideFact: strings.Join(others, " ")}
		}
		notes = append(notes, note)
	}
	for _, item := range us.listed(".service") {
		if item.LoadState != "loaded" || item.SubState != "exited" && item.SubState != "dead" || isIncidental(item.Name) {
			continue
		}
		u := us.get(item.Name)
		done := u.isActive() && !u.isRunning() || u.kind == "oneshot" && u.hasFinished() && !u.skipped
		// Skip a oneshot that a timer, socket or path starts, since it is not part of the boot.
		if !done || len(u.triggeredBy) > 0 || !us.isEnabled(u) {
			continue
		}
		when := earlyOneshot
		if us.get("default.target").activeFor-u.changedAgo > steadyAfter {
			when = lateOneshot
		}
		notes = append(notes, state.Note{Line: u.name, Facts: map[string]string{oneshotFact: when}})
	}
	return notes, nil
}

// isIncidental matches the oneshots that are never noted: those that osupgrade adds to some
// boots, and those that wait for the network. The latter fail whenever a spare link is down, and
// the default route has its own check.
func isIncidental(name string) bool {
	return strings.HasPrefix(name, "osupgrade-") || strings.Contains(name, "-wait-online")
}

// missingServices checks the services that ran before the upgrade, and the units in health.units.
func missingServices(ctx context.Context, us *units, before state.Arming) (misses []Miss, _ error) {
	c, err := nodeConfig()
	if err != nil {
		return nil, err
	}
	err = us.awaitSteady(ctx, func() (broken []unit) {
		misses = us.brokenServices(before, c.Health)
		for _, m := range misses {
			broken = append(broken, us.get(m.Unit))
		}
		return broken
	})
	return misses, err
}

func (us *units) brokenServices(before state.Arming, c config.Health) (misses []Miss) {
	add := func(m Miss) {
		if !m.isExcused(c.Ignore) && !slices.ContainsFunc(misses, func(other Miss) bool { return other.Unit == m.Unit }) {
			misses = append(misses, m)
		}
	}
	for _, name := range c.Units {
		if u := us.get(name); !u.isActive() || u.isRunning() && !u.isSteady() {
			// If the boot does not start the unit, a program may still do so, and the miss is not final.
			shouldHaveStarted := u.started || us.isEnabled(u) || u.isRemoved() && strings.HasSuffix(name, ".service")
			add(Miss{Problem: u.String(), Unit: u.name, Final: shouldHaveStarted && us.staysDown(u)})
		}
	}
	for _, name := range before.Services {
		if u := us.get(name); us.hasRegressed(u) {
			add(us.missOf(u))
		}
		for _, next := range us.successors(name, before) {
			if us.hasRegressed(next) {
				m := us.missOf(next)
				m.Problem += ", and it replaces " + name
				m.askForMigration(name, before)
				m.alsoExcusedBy = append(m.alsoExcusedBy, name)
				add(m)
			}
		}
	}
	for _, note := range before.Duties[servicesDuty] {
		if when := note.Facts[oneshotFact]; when != "" && !us.isListedActive(note.Line) {
			if u := us.get(note.Line); us.isUnfinished(u, when == lateOneshot) {
				add(us.missOf(u))
			}
		}
	}
	return misses
}

func (us *units) missOf(u unit) Miss {
	return Miss{Line: u.name, alsoExcusedBy: slices.Clip(u.names), Problem: u.String(), Unit: u.name, Final: us.staysDown(u)}
}

// isRemoved is true if the unit's file or template is gone, or masked.
func (u unit) isRemoved() bool { return u.load == "not-found" || u.load == "masked" }

// isRetired reports whether this system is not meant to start the unit.
func (us *units) isRetired(u unit) bool {
	return u.isRemoved() || !us.isEnabled(u) || u.active == "inactive" && (u.skipped || us.anyActive(u.conflicts))
}

// isIdle reports whether it is normal for a service not to run: it is a finished oneshot, or is
// started on demand.
func (us *units) isIdle(u unit) bool {
	if u.isActive() {
		return !u.isRunning() && u.kind == "oneshot"
	}
	return u.hasFinished() && !u.skipped && (u.kind == "oneshot" || u.kind == "dbus" || us.anyActive(u.triggeredBy))
}

// hasRegressed reports whether a service that ran before the upgrade should run now, and does
// not run steadily.
func (us *units) hasRegressed(u unit) bool {
	return !u.isSteady() && !us.isRetired(u) && !us.isIdle(u)
}

// isUnfinished reports whether a oneshot that succeeded before the upgrade has not succeeded
// now. A late oneshot that is still running passes: it may take longer than health.timeout, or
// may itself wait for the confirmation.
func (us *units) isUnfinished(u unit, late bool) bool {
	underWay := (u.hasJob || u.active == "activating") && !u.isDown() && u.restarts == 0
	return !u.isActive() && !u.hasFinished() && (!late || !underWay) && !us.isRetired(u)
}

// withoutVersion removes version numbers, so that postgresql@15-main equals postgresql@17-main, and php8.2-fpm
// equals php8.4-fpm.
func withoutVersion(name string) string { return versionNumber.ReplaceAllString(name, "") }

// otherVersions lists the enabled services whose names differ from this one only in their numbers.
func (us *units) otherVersions(name string) (others []string) {
	for _, item := range us.listed(".service") {
		if item.Name != name && withoutVersion(item.Name) == withoutVersion(name) && us.isEnabled(us.get(item.Name)) {
			others = append(others, item.Name)
		}
	}
	return others
}

// successors gives the new versions of a noted service that this system no longer starts.
func (us *units) successors(name string, before state.Arming) (found []unit) {
	if u := us.get(name); u.isActive() || !us.isRetired(u) {
		return nil
	}
	known := slices.Clone(before.Services)
	for _, note := range before.Duties[servicesDuty] {
		known = append(known, strings.Fields(note.Facts[besideFact])...)
	}
	for _, other := range us.otherVersions(name) {
		if !slices.Contains(known, other) {
			found = append(found, us.get(other))
		}
	}
	return found
}

// isEnabled reports whether an active target pulls u in, directly or not. UnitFileState would not do: it
// misses a vendor's links in /usr, and reports a unit as enabled if it only has an alias.
func (us *units) isEnabled(u unit) bool { return us.isPulledIn(u, map[string]bool{}) }

func (us *units) isPulledIn(u unit, seen map[string]bool) bool {
	return slices.ContainsFunc(u.wantedBy, func(name string) bool {
		if seen[name] {
			return false
		}
		seen[name] = true
		parent := us.get(name)
		return strings.HasSuffix(name, ".target") && parent.isActive() || us.isPulledIn(parent, seen)
	})
}
