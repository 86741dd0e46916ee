package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/pid1"
)

// unit is a unit's state, as systemd reported it at one moment.
type unit struct {
	name              string
	names             []string // with its aliases
	load, active, sub string
	result, kind      string // a service's Result and Type
	restarts          uint32
	started           bool          // at any time in this boot
	skipped           bool          // by a condition
	activeFor         time.Duration // since it last became active
	changedAgo        time.Duration // since its state last changed
	hasJob            bool          // systemd is about to start or stop it
	hasFile           bool
	file, program     string // the file that defines it, and the one that a service executes
	mainPID           int
	cgroup            string
	delegates         bool // it manages the control groups below its own

	requires, wantedBy, triggeredBy, upheldBy, conflicts, onFailure []string
}

func (u unit) isActive() bool { return u.active == "active" || u.active == "reloading" }

// isRunning is true of a service that has a process.
func (u unit) isRunning() bool { return u.isActive() && u.kind != "" && u.sub != "exited" }

// hasFinished reports whether a unit has exited successfully, or was skipped by a condition.
func (u unit) hasFinished() bool {
	return u.active == "inactive" && (u.skipped || u.started && u.result == "success")
}

// isDown is true of a unit that has failed, or waits to be restarted.
func (u unit) isDown() bool { return u.active == "failed" || strings.HasPrefix(u.sub, "auto-restart") }

func (u unit) String() string {
	var s string
	switch {
	case u.load != "loaded":
		s = "is not loaded (" + u.load + ")"
	case u.active == "failed":
		s = "has failed"
	case u.isDown():
		s = "has ended, and waits to be restarted"
	case u.isRunning():
		s = "has run for only " + u.activeFor.Truncate(time.Second).String()
	case u.isActive(), u.hasFinished():
		s = "has exited"
	default:
		s = "is " + u.active
	}
	if u.restarts > 0 {
		s += fmt.Sprintf(" (restarts: %d)", u.restarts)
	}
	return u.name + " " + s
}

// units caches systemd's answer about each unit, since a query is expensive.
type units struct {
	ask   func(name string) (unit, error)
	known map[string]unit
	// list returns the state of all loaded units in one query, and processes returns all processes by cgroup.
	// Each caches its first result.
	list      func() ([]dbus.UnitStatus, error)
	processes func() (map[string][]procfs.Proc, error)
	// err is the first failed query. If it is set, no result can be trusted.
	err error
}

func newUnits(ctx context.Context, conn *dbus.Conn) *units {
	return &units{
		known: map[string]unit{},
		ask:   func(name string) (unit, error) { return askUnit(ctx, conn, name) },
		list: sync.OnceValues(func() ([]dbus.UnitStatus, error) {
			all, err := conn.ListUnitsContext(ctx)
			slices.SortFunc(all, func(a, b dbus.UnitStatus) int { return strings.Compare(a.Name, b.Name) })
			return all, err
		}),
		processes: sync.OnceValues(processesByCgroup),
	}
}

// withUnits fails if any query has failed.
func withUnits(ctx context.Context, use func(*units) error) error {
	return withSystemd(ctx, func(conn *dbus.Conn) error {
		us := newUnits(ctx, conn)
		err := use(us)
		return cmp.Or(us.err, err)
	})
}

// listed gives the loaded units whose names end in suffix.
func (us *units) listed(suffix string) []dbus.UnitStatus {
	all, err := us.list()
	if err != nil && us.err == nil {
		us.err = fmt.Errorf("list systemd's units: %w", err)
	}
	return slices.DeleteFunc(slices.Clone(all), func(item dbus.UnitStatus) bool { return !strings.HasSuffix(item.Name, suffix) })
}

// isListedActive answers from the list of all units, which saves a query for each active one.
func (us *units) isListedActive(name string) bool {
	return slices.ContainsFunc(us.listed(name), func(item dbus.UnitStatus) bool { return item.Name == name && item.ActiveState == "active" })
}

// sinceBoot reads the clock of systemd's monotonic timestamps.
func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

func (us *units) get(name string) unit {
	if _, ok := us.known[name]; !ok && us.err == nil {
		us.known[name], us.err = us.ask(name)
	}
	return us.known[name]
}

func (us *units) anyActive(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return us.get(name).isActive() })
}

func askUnit(ctx context.Context, conn *dbus.Conn, name string) (unit, error) {
	p, err := conn.GetAllPropertiesContext(ctx, name)
	if err != nil {
		return unit{}, fmt.Errorf("ask systemd about %s: %w", name, err)
	}
	// A property that this type of unit or this systemd lacks is zero.
	word := func(key string) string { s, _ := p[key].(string); return s }
	stamp := func(key string) uint64 { n, _ := p[key+"TimestampMonotonic"].(uint64); return n }
	list := func(keys ...string) (all []string) {
		for _, key := range keys {
			names, _ := p[key].([]string)
			all = append(all, names...)
		}
		return all
	}
	restarts, _ := p["NRestarts"].(uint32)
	conditionsMet, _ := p["ConditionResult"].(bool)
	delegates, _ := p["Delegate"].(bool)
	mainPID, _ := p["MainPID"].(uint32)
	job, _ := p["Job"].([]any) // its id, which is 0 for none, and its path
	ago := func(key string) time.Duration { return sinceBoot() - time.Duration(stamp(key))*time.Microsecond }
	u := unit{
		name: word("Id"), names: list("Names"),
		load: word("LoadState"), active: word("ActiveState"), sub: word("SubState"), result: word("Result"),
		restarts:  restarts,
		started:   stamp("InactiveExit") != 0,
		skipped:   stamp("Condition") != 0 && !conditionsMet || word("Result") == "exec-condition",
		activeFor: ago("ActiveEnter"), changedAgo: ago("StateChange"),
		hasJob: len(job) > 0 && job[0] != uint32(0), hasFile: word("FragmentPath") != "",
		mainPID: int(mainPID), cgroup: word("ControlGroup"), delegates: delegates,
		requires: list("Requires", "Requisite", "BindsTo"), wantedBy: list("WantedBy", "RequiredBy", "BoundBy", "UpheldBy"),
		triggeredBy: list("TriggeredBy"), conflicts: list("Conflicts", "ConflictedBy"),
		upheldBy: list("UpheldBy"), onFailure: list("OnFailure"),
	}
	if strings.HasSuffix(u.name, ".service") { // a mount has a Type too
		u.kind, u.file = word("Type"), cmp.Or(word("SourcePath"), word("FragmentPath"))
		if commands, _ := p["ExecStart"].([][]any); len(commands) > 0 && len(commands[0]) > 0 {
			u.program, _ = commands[0][0].(string)
		}
	}
	return u, nil
}

func withSystemd(ctx context.Context, use func(*dbus.Conn) error) error {
	conn, err := dbus.NewConnection(func() (*godbus.Conn, error) { return pid1.Dial(ctx, pid1.Socket) })
	if err != nil {
		return fmt.Errorf("systemd does not answer: %w", err)
	}
	defer conn.Close()
	return use(conn)
}

// failureOf gives the failure that these units cause, or nil if there are none. health.ignore does not excuse it.
func (us *units) failureOf(failed []unit) error {
	var misses []Miss
	for _, u := range failed {
		misses = append(misses, Miss{Problem: u.String(), Unit: u.name, Final: us.staysDown(u) && us.bootIsOver()})
	}
	return cmp.Or(us.err, failureOfMisses(misses))
}
