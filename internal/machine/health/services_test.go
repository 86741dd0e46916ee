package health

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/pid1"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// booted stands in for a systemd that has reached its target and has this service.
func booted(service unit) *units {
	all := map[string]unit{
		"app.service":       service,
		"multi-user.target": {active: "active"},
		"rescue.target":     {active: "inactive"},
		"group.target":      {active: "inactive", wantedBy: []string{"app.service", "multi-user.target"}},
		"session-1.scope":   {active: "active"},
		"app.socket":        {active: "active"},
		"rival.service":     {active: "active"},
	}
	return &units{known: map[string]unit{}, ask: func(name string) (unit, error) { return all[name], nil }}
}

func TestWhichServicesAreBroken(t *testing.T) {
	type change func(*unit)
	var (
		young  change = func(u *unit) { u.activeFor = 2 * time.Second }
		failed change = func(u *unit) { u.active, u.sub, u.result = "failed", "failed", "exit-code" }
		waits  change = func(u *unit) { u.active, u.sub = "activating", "auto-restart" }
		exited change = func(u *unit) { u.active, u.sub = "inactive", "dead" }
		stays  change = func(u *unit) { u.sub = "exited" }
		never  change = func(u *unit) { exited(u); u.started = false }
		socket change = func(u *unit) { u.triggeredBy = []string{"app.socket"} }
	)
	kind := func(s string) change { return func(u *unit) { u.kind = s } }
	load := func(s string) change { return func(u *unit) { never(u); u.load = s } }
	wantedBy := func(s ...string) change { return func(u *unit) { u.wantedBy = s } }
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
		u := unit{
			name: "app.service", names: []string{"app.service", `my\x2dapp.service`}, wantedBy: []string{"multi-user.target"},
			load: "loaded", active: "active", sub: "running", result: "success", kind: "simple", started: true, activeFor: time.Minute,
		}
		for _, apply := range tc.changes {
			apply(&u)
		}
		if got := booted(u).broken([]string{"app.service"}, tc.config); (len(got) == 1) != tc.broken || len(got) > 1 {
			t.Errorf("%s: got %v, want broken: %v", name, got, tc.broken)
		}
		if got := booted(u).broken(nil, config.Health{}); len(got) > 0 {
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
