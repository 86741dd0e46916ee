package health

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/pid1"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// system stands in for a systemd that has reached its target and has these units.
func system(loaded ...unit) *units {
	all := map[string]unit{}
	var list []dbus.UnitStatus
	for _, u := range append([]unit{
		{name: "multi-user.target", active: "active"},
		{name: "default.target", active: "active", activeFor: time.Hour},
		{name: "rescue.target", active: "inactive"},
		{name: "group.target", active: "inactive", wantedBy: []string{"app.service", "multi-user.target"}},
		{name: "session-1.scope", active: "active"},
		{name: "app.socket", active: "active"},
		{name: "app.timer", active: "active", wantedBy: []string{"multi-user.target"}},
		{name: "rival.service", active: "active"},
	}, loaded...) {
		all[u.name] = u
		item := dbus.UnitStatus{Name: u.name, LoadState: u.load, ActiveState: u.active, SubState: u.sub}
		if u.hasJob {
			item.JobId = 1
		}
		list = append(list, item)
	}
	return &units{
		known: map[string]unit{}, processes: processesByCgroup,
		list: func() ([]dbus.UnitStatus, error) { return list, nil },
		ask: func(name string) (unit, error) {
			if u, ok := all[name]; ok {
				return u, nil
			}
			return unit{name: name, names: []string{name}, load: "not-found", active: "inactive"}, nil
		},
	}
}

type change func(*unit)

var (
	young    change = func(u *unit) { u.activeFor = 2 * time.Second }
	failed   change = func(u *unit) { u.active, u.sub, u.result = "failed", "failed", "exit-code" }
	waits    change = func(u *unit) { u.active, u.sub = "activating", "auto-restart" }
	starting change = func(u *unit) { u.active, u.sub, u.hasJob = "activating", "start", true }
	exited   change = func(u *unit) { u.active, u.sub = "inactive", "dead" }
	stays    change = func(u *unit) { u.sub = "exited" }
	never    change = func(u *unit) { exited(u); u.started = false }
	disabled change = func(u *unit) { never(u); u.wantedBy = nil }
	skipped  change = func(u *unit) { never(u); u.skipped = true }
	socket   change = func(u *unit) { u.triggeredBy = []string{"app.socket"} }
	timer    change = func(u *unit) { u.triggeredBy = []string{"app.timer"} }
)

func kind(s string) change        { return func(u *unit) { u.kind = s } }
func load(s string) change        { return func(u *unit) { never(u); u.load = s } }
func wantedBy(s ...string) change { return func(u *unit) { u.wantedBy = s } }

// enabled gives a unit that has run for an hour, and then applies the changes.
func enabled(name string, changes ...change) unit {
	u := unit{
		name: name, names: []string{name, `my\x2d` + name}, wantedBy: []string{"multi-user.target"}, hasFile: true,
		load: "loaded", active: "active", sub: "running", result: "success", kind: "simple", started: true, activeFor: time.Hour, changedAgo: time.Hour,
	}
	for _, apply := range changes {
		apply(&u)
	}
	return u
}

// armed notes a system as Working does.
func armed(t *testing.T, us *units) (arming state.Arming) {
	t.Helper()
	var err error
	arming.Services, err = us.steadyServices(t.Context())
	testenv.Check(t, errors.Join(err, NoteDuties(t.Context(), &arming, ownDuties(us, arming.Services)...)))
	return arming
}

func linesOf(notes []state.Note) (lines []string) {
	for _, note := range notes {
		lines = append(lines, note.Line)
	}
	return lines
}

func TestWhichServicesAreBroken(t *testing.T) {
	required := config.Health{Units: []string{"app.service"}, Ignore: []string{"*"}}

	for name, tc := range map[string]struct {
		changes []change
		config  config.Health
		broken  bool
	}{
		"steady":                           {},
		"just restarted":                   {changes: []change{young}, broken: true},
		"between restarts":                 {changes: []change{waits}, broken: true},
		"failed":                           {changes: []change{failed}, broken: true},
		"exited with 0":                    {changes: []change{exited}, broken: true},
		"an init script's daemon is gone":  {changes: []change{kind("forking"), stays}, broken: true},
		"its dependency failed":            {changes: []change{never}, broken: true},
		"its unit file is bad":             {changes: []change{load("bad-setting")}, broken: true},
		"failed, and took its target down": {changes: []change{failed, wantedBy("group.target")}, broken: true},
		"failed behind its socket":         {changes: []change{failed, socket}, broken: true},
		"idle behind its socket":           {changes: []change{exited, socket}},
		"idle on the bus":                  {changes: []change{exited, kind("dbus")}},
		"now a oneshot":                    {changes: []change{exited, kind("oneshot")}},
		"now a oneshot that remains":       {changes: []change{stays, kind("oneshot")}},
		"removed":                          {changes: []change{load("not-found")}},
		"masked":                           {changes: []change{load("masked")}},
		"disabled":                         {changes: []change{never, wantedBy()}},
		"wanted, but not by the boot":      {changes: []change{failed, wantedBy("rescue.target", "session-1.scope")}},
		"skipped by a condition":           {changes: []change{never, func(u *unit) { u.skipped = true }}},
		"displaced by a rival":             {changes: []change{never, func(u *unit) { u.conflicts = []string{"rival.service"} }}},
		"ignored by an alias":              {changes: []change{failed}, config: config.Health{Ignore: []string{`my\x2d*`}}},
		"required and steady":              {config: required},
		"required and just restarted":      {changes: []change{young}, config: required, broken: true},
		"required and removed":             {changes: []change{load("not-found")}, config: required, broken: true},
	} {
		u := enabled("app.service", tc.changes...)
		if got := system(u).brokenServices(state.Arming{Services: []string{"app.service"}}, tc.config); (len(got) == 1) != tc.broken || len(got) > 1 {
			t.Errorf("%s: got %v, want broken: %v", name, got, tc.broken)
		}
		if got := system(u).brokenServices(state.Arming{}, config.Health{}); len(got) > 0 {
			t.Errorf("%s: it did not run before, and blocks all the same", name)
		}
	}
}

func TestArmingWhenSystemdDoesNotAnswer(t *testing.T) {
	isolate(t, unix.CLONE_NEWNS)
	testenv.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	for _, dir := range []string{"/run", "/proc"} {
		testenv.Check(t, unix.Mount("none", dir, "tmpfs", 0, ""))
	}
	// An initramfs with systemd leaves these behind, whatever init follows it.
	testenv.Check(t, os.MkdirAll("/run/systemd/system", 0o755))
	testenv.Check(t, os.WriteFile(pid1.Socket, nil, 0o600))
	testenv.Check(t, os.Mkdir("/proc/1", 0o755))

	for init, want := range map[string]error{"systemd\n": fault.Later, "sh\n": nil} {
		testenv.Check(t, os.WriteFile("/proc/1/comm", []byte(init), 0o644))
		if _, err := Working(t.Context()); !errors.Is(err, want) {
			t.Errorf("with %q for init: got %v, want %v", init, err, want)
		}
	}
}
