package health

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestOneshotsThatHadDoneTheirJob(t *testing.T) {
	oneshot := kind("oneshot")
	late := func(u *unit) { u.changedAgo = time.Minute }
	for name, tc := range map[string]struct {
		before, after []change
		broken        bool
	}{
		"done again":              {before: []change{stays}, after: []change{stays}},
		"done again, and gone":    {before: []change{exited}, after: []change{exited}},
		"fails":                   {before: []change{stays}, after: []change{failed}, broken: true},
		"fails, and never stayed": {before: []change{exited}, after: []change{failed}, broken: true},
		"its dependency failed":   {before: []change{stays}, after: []change{never}, broken: true},
		"still at work":           {before: []change{stays}, after: []change{starting}, broken: true},
		"late, and still at work": {before: []change{stays, late}, after: []change{starting}},
		"late, and fails":         {before: []change{stays, late}, after: []change{failed}, broken: true},
		"late, and restarts":      {before: []change{stays, late}, after: []change{waits}, broken: true},
		"skipped now":             {before: []change{stays}, after: []change{skipped}},
		"removed":                 {before: []change{stays}, after: []change{load("not-found")}},
		"failed before":           {before: []change{failed}, after: []change{failed}},
		"skipped before":          {before: []change{skipped}, after: []change{failed}},
		"run by hand":             {before: []change{stays, wantedBy()}, after: []change{failed}},
		"a timer's":               {before: []change{exited, timer, wantedBy("app.timer")}, after: []change{failed, timer}},
	} {
		before := armed(t, system(enabled("job.service", append(tc.before, oneshot)...)))
		got := system(enabled("job.service", append(tc.after, oneshot)...)).brokenServices(before, config.Health{})
		if (len(got) > 0) != tc.broken {
			t.Errorf("%s: got %v, want broken: %v", name, got, tc.broken)
		}
	}
}

func TestMountsAndSwap(t *testing.T) {
	mount := kind("")
	found := func(u *unit) { u.hasFile = false }
	before := armed(t, system(
		enabled("srv.mount", mount), enabled("swapfile.swap", mount), enabled("dropped.mount", mount), enabled("fine.mount", mount),
		enabled("nfs.automount", mount), enabled("nfs.mount", mount, func(u *unit) { u.triggeredBy = []string{"nfs.automount"} }),
		enabled("by-hand.mount", mount, wantedBy()), enabled("volume.mount", mount, found), enabled("broken.mount", mount, failed),
	))
	if got, want := linesOf(before.Duties[mountsDuty]), []string{"srv.mount", "dropped.mount", "fine.mount", "nfs.automount", "swapfile.swap"}; !slices.Equal(got, want) {
		t.Errorf("noted %q, want %q", got, want)
	}
	misses, err := missingMounts(t.Context(), system(
		enabled("srv.mount", mount, failed), enabled("swapfile.swap", mount, starting), enabled("fine.mount", mount), enabled("nfs.automount", mount),
	), before)
	testenv.Check(t, err)
	if len(misses) != 2 || misses[0].Line != "srv.mount" || !misses[0].Final || misses[1].Line != "swapfile.swap" || misses[1].Final {
		t.Errorf("got %+v", misses)
	}
}

func TestANewVersionIsJudgedInPlaceOfTheOld(t *testing.T) {
	old := enabled("db@15-main.service")
	for name, before := range map[string]state.Arming{"noted": armed(t, system(old)), "by an older release": {Services: []string{old.name}}} {
		if got := system(enabled(old.name, disabled), enabled("db@17-main.service", failed)).brokenServices(before, config.Health{}); len(got) != 1 ||
			!got[0].Final || !strings.Contains(got[0].Problem, "db@17-main.service has failed, and it replaces db@15-main.service") {
			t.Errorf("%s: got %+v", name, got)
		}
		if got := system(enabled("db@17-main.service"), enabled("db@17-other.service", failed)).brokenServices(before, config.Health{}); len(got) > 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	broken := enabled("db@13-main.service", failed)
	if got := system(broken).brokenServices(armed(t, system(old, broken)), config.Health{}); len(got) > 0 {
		t.Errorf("one that was broken before blocks: %+v", got)
	}
}

func TestWhatNothingWillRetry(t *testing.T) {
	for name, tc := range map[string]struct {
		changes []change
		others  []unit
		final   bool
	}{
		"failed":                  {changes: []change{failed}, final: true},
		"exited":                  {changes: []change{exited}, final: true},
		"never started":           {changes: []change{never}, final: true},
		"between restarts":        {changes: []change{waits}},
		"just restarted":          {changes: []change{young}},
		"starting":                {changes: []change{starting}},
		"its socket listens":      {changes: []change{failed, socket}},
		"its timer runs":          {changes: []change{failed, timer}},
		"upheld":                  {changes: []change{failed, func(u *unit) { u.upheldBy = []string{"rival.service"} }}},
		"its user restarts":       {changes: []change{failed, wantedBy("user.service")}, others: []unit{enabled("user.service", waits)}},
		"its handler is at work":  {changes: []change{failed, func(u *unit) { u.onFailure = []string{"fix.service"} }}, others: []unit{enabled("fix.service", wantedBy(), starting)}},
		"the boot goes on":        {changes: []change{failed}, others: []unit{enabled("cloud-final.service", starting)}},
		"a stray job is at work":  {changes: []change{failed}, others: []unit{enabled("apt-daily.service", wantedBy(), starting)}, final: true},
		"another one crash-loops": {changes: []change{failed}, others: []unit{enabled("other.service", waits)}, final: true},
	} {
		u := enabled("app.service", tc.changes...)
		if f := failure(t, system(append(tc.others, u)...).failureOf([]unit{u})); f.Final != tc.final {
			t.Errorf("%s: want final: %v", name, tc.final)
		}
	}
}

func TestARequiredUnitThatAProgramStartsIsWaitedFor(t *testing.T) {
	required := config.Health{Units: []string{"app.service"}}
	if got := system(enabled("app.service", disabled)).brokenServices(state.Arming{}, required); len(got) != 1 || got[0].Final {
		t.Errorf("not started yet: got %+v", got)
	}
	if got := system().brokenServices(state.Arming{}, required); len(got) != 1 || !got[0].Final || got[0].Line != "" {
		t.Errorf("removed: got %+v", got)
	}
}

func TestAFinalFailureEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failsUntil := func(name string, until time.Time, f Failure) Check {
			return Check{Name: name, alwaysRuns: true, Run: func(context.Context) error {
				if time.Now().Before(until) {
					return &f
				}
				return nil
			}}
		}
		start, deadline := time.Now(), time.Now().Add(time.Hour)
		forever := deadline.Add(time.Hour)
		dead := failsUntil("dead", forever, Failure{Final: true, Lines: []string{"a.service", "port:80"}})
		f := failure(t, Wait(t.Context(), []Check{failsUntil("retried", forever, Failure{}), dead}, deadline, nil))
		if r := f.Record(); r.Check != "dead" || r.Reason != state.Checks || time.Since(start) > 15*time.Second || !strings.HasSuffix(r.Message, "{ignore: ['a.service', 'port:80']}") {
			t.Errorf("got %+v after %v", r, time.Since(start))
		}

		testenv.Check(t, Wait(t.Context(), []Check{failsUntil("restarted by hand", time.Now().Add(5*time.Second), Failure{Final: true})}, deadline, nil))

		f = failure(t, Wait(t.Context(), []Check{failsUntil("disk", forever, Failure{Reason: state.NodeFault}), dead}, deadline, nil))
		if f.Reason != state.NodeFault {
			t.Errorf("the image is blamed for what the node's fault has caused: %+v", f)
		}
	})
}

// misses is a duty that always has them.
type misses []Miss

func (misses) Name() string                                            { return "some" }
func (misses) Note(context.Context) ([]state.Note, error)              { return nil, errors.ErrUnsupported }
func (m misses) Missing(context.Context, state.Arming) ([]Miss, error) { return slices.Clone(m), nil }

func TestEachLineWorksInHealthIgnore(t *testing.T) {
	duty := misses{{Line: Line("port", "80")}, {Line: Line("data", "/srv/my data/ü/1.5")}, {Line: `srv-a\x2db.mount`}, {Line: "x", alsoExcusedBy: []string{"a.service"}}}
	ignoring := func(lines ...string) error {
		etc := t.TempDir()
		testenv.Check(t, os.Mkdir(etc+"/osupgrade", 0o755))
		script(t, etc, "osupgrade/config.yaml", "health:\n  ignore:\n  - "+strings.Join(lines, "\n  - ")+"\n")
		return CheckOf(duty, state.Arming{}, func() (config.Config, error) { return config.Load(config.Source{Etc: etc}) }).Run(t.Context())
	}
	left := failure(t, ignoring("a", "port:8")).Lines
	if len(left) != 3 {
		t.Fatalf("left: %q", left)
	}
	testenv.Check(t, ignoring(append(left, "a")...))
	testenv.Check(t, ignoring("port:*", "data:*", "srv*", "a"))
}

func TestTheAdviceWorksAsPasted(t *testing.T) {
	duty := misses{{Line: Line("port", "80")}, {Line: `srv-a\x2db.mount`}, {Line: "a:b.service"}, {Line: Line("data", "/srv/db/15"), strandsData: true}}
	etc := t.TempDir()
	check := CheckOf(duty, state.Arming{}, func() (config.Config, error) { return config.Load(config.Source{Etc: etc}) })
	warning, setting, _ := strings.Cut(failure(t, check.Run(t.Context())).Record().Message, "config.d: ")
	if !strings.Contains(warning, "needs a migration") || !strings.Contains(warning, "WITHOUT that data") {
		t.Errorf("the advice leaves data behind, and does not say so: %s", warning)
	}
	testenv.Check(t, os.MkdirAll(etc+"/osupgrade/config.d", 0o755))
	for _, pasted := range []string{setting, strings.ReplaceAll(setting, " ", "\n     "), strings.Replace(setting, ".service", "", 1)} {
		script(t, etc, "osupgrade/config.d/50-ignore.yaml", pasted)
		testenv.Check(t, check.Run(t.Context()))
	}
}
