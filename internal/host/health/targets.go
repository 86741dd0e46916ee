package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/osupgrade/osupgrade/internal/live"
)

const bootCompleteTarget = "boot-complete.target"

func defaultTarget(ctx context.Context) error {
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		err := wantActive(ctx, conn, "default.target")
		if f, ok := errors.AsType[*Failure](err); ok {
			// If the target is inactive and has no job, a unit that it requires has failed.
			us := newUnits(ctx, conn)
			target := us.get("default.target")
			f.booting = target.hasJob || target.isActive()
			f.Final = !f.booting && us.staysDown(target) && us.bootIsOver() && us.err == nil
		}
		return err
	})
}

// bootComplete starts the target, which nothing else does on a node without systemd-boot.
// With observe it starts nothing, and looks for failures only.
func bootComplete(ctx context.Context, observe bool) error {
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		us := newUnits(ctx, conn)
		target := us.get(bootCompleteTarget)
		// Do not start the target while a unit that it requires has failed, since each start
		// would run that unit again.
		down := us.failedDependencies(target, map[string]bool{})
		if us.err != nil || len(down) > 0 || target.isActive() || observe {
			return us.failureOf(down)
		}
		mode := "replace"
		if live.BootCompleteStarted() {
			// The target was started before. If the unit that failed then has recovered, start
			// only the target itself.
			if pending := us.unfinished(target.requires); us.err != nil || len(pending) > 0 {
				return us.failureOf(pending)
			}
			mode = "ignore-requirements"
		}
		done := make(chan string, 1)
		if _, err := conn.StartUnitContext(ctx, bootCompleteTarget, mode, done); err != nil {
			return fmt.Errorf("start %s: %w", bootCompleteTarget, err)
		}
		if err := live.NoteBootCompleteStarted(); err != nil {
			return err
		}
		// Wait only briefly. A slow job continues, and the error names the unit that it waits for.
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(5 * time.Second):
		}
		return wantActive(ctx, conn, bootCompleteTarget)
	})
}

// failedDependencies lists the failed units that keep u from starting, however indirectly.
func (us *units) failedDependencies(u unit, seen map[string]bool) (down []unit) {
	if u.isActive() || seen[u.name] {
		return nil
	}
	seen[u.name] = true
	if u.isDown() {
		return []unit{u}
	}
	for _, name := range u.requires {
		down = append(down, us.failedDependencies(us.get(name), seen)...)
	}
	return down
}

func (us *units) unfinished(names []string) (pending []unit) {
	for _, name := range names {
		if u := us.get(name); !u.isActive() && !u.hasFinished() {
			pending = append(pending, u)
		}
	}
	return pending
}

func wantActive(ctx context.Context, conn *dbus.Conn, name string) error {
	u, err := askUnit(ctx, conn, name)
	if err != nil || u.isActive() {
		return err
	}
	f := &Failure{Output: name + " is " + u.active}
	for _, blocker := range blockingUnits(ctx, conn) {
		f.Units = append(f.Units, blocker.Name)
		f.Output += fmt.Sprintf("; %s is %s", blocker.Name, blocker.ActiveState)
	}
	return f
}

// blockingUnits lists the units that are likely to be blocking the boot. It is empty if systemd
// does not answer.
func blockingUnits(ctx context.Context, conn *dbus.Conn) []dbus.UnitStatus {
	found, _ := conn.ListUnitsFilteredContext(ctx, []string{"failed", "activating", "active"})
	found = slices.DeleteFunc(found, func(u dbus.UnitStatus) bool {
		return u.ActiveState == "active" && u.Name != "emergency.target" && u.Name != "rescue.target"
	})
	slices.SortFunc(found, func(a, b dbus.UnitStatus) int { return strings.Compare(a.Name, b.Name) })
	return found[:min(len(found), 8)]
}
