package agent_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testlock"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestMain(m *testing.M) {
	logrus.SetOutput(io.Discard)
	m.Run()
}

// bench is a machine under a FleetLock server, on Friday at noon.
type bench struct {
	*testmachine.Machine
	t    *testing.T
	lock *testlock.Server
	last agent.Report
	// killed runs after a step that did not end by itself.
	killed func()
}

func newBench(t *testing.T, tag string) *bench {
	b := &bench{Machine: testmachine.New(testmachine.NewWorld(t, tag)), t: t, lock: testlock.Start(t, http.StatusLocked), killed: func() {}}
	b.Config.Reboot.Coordinator = config.CoordinatorFleetLock
	b.Config.Reboot.FleetLock = config.FleetLock{URL: b.lock.URL, ID: "me"}
	return b
}

func (b *bench) window(s string) {
	w, err := reboot.ParseWindow(s)
	testenv.Check(b.t, err)
	b.Config.Reboot.Schedule.Windows = []reboot.Window{w}
}

// run lets the service work, the machine reboot and a trial be confirmed.
func (b *bench) run(d time.Duration) {
	b.t.Helper()
	for end := b.World.Now.Add(d); b.World.Now.Before(end); {
		trial := b.OnTrial()
		report, lived := b.Step(b.t.Context())
		if (b.OnTrial() || b.GoingDown) && b.Config.Reboot.Coordinator == config.CoordinatorFleetLock && b.lock.Holder() != "me" {
			b.t.Fatalf("out of service without the lock: %+v", report)
		}
		if b.last = report; !lived {
			b.killed()
		}
		if b.GoingDown {
			b.Boot()
		} else if trial && b.OnTrial() {
			b.Confirm()
		}
		b.World.Now = b.World.Now.Add(min(max(report.Next, time.Second), end.Sub(b.World.Now), 10*time.Minute))
	}
}

func (b *bench) want(version string, reboots int, holder string) {
	b.t.Helper()
	if b.Version() != version || b.Reboots != reboots || b.lock.Holder() != holder {
		b.t.Fatalf("runs %s after %d reboots, and %q has the lock; want %s, %d, %q: %+v", b.Version(), b.Reboots, b.lock.Holder(), version, reboots, holder, b.last)
	}
}

func (b *bench) wantReport(s reboot.State, reason reboot.Reason, says string) {
	b.t.Helper()
	if b.last.State != s || b.last.Reason != reason || !strings.Contains(b.last.Message, says) {
		b.t.Fatalf("reports %s, %s: %s; want %s, %s: %s", b.last.State, b.last.Reason, b.last.Message, s, reason, says)
	}
}

func (b *bench) wantPending(phase state.Phase) {
	b.t.Helper()
	status := b.Status()
	if d := status.Deployments[0]; d.ID == *status.Booted || d.State != phase {
		b.t.Fatalf("the newest is %+v, want it pending and %s", d, phase)
	}
}

// stage is `osupgrade upgrade --stage-only`.
func (b *bench) stage(trigger flow.Trigger, version string) {
	b.t.Helper()
	_, err := b.Node.Upgrade(b.t.Context(), flow.Request{Trigger: trigger, Image: b.World.Image(version), StageOnly: true})
	testenv.Check(b.t, err)
}

func TestStagesFirstAndArmsOnlyInItsTurn(t *testing.T) {
	b := newBench(t, "2")
	b.window("Sat 02:00-04:00")
	b.lock.SetHolder("other")
	b.run(13 * time.Hour)
	b.wantPending(state.Staged)
	b.wantReport(reboot.Waiting, agent.ReasonWindow, "Sat 2026-01-03 02:00 (UTC)")

	b.run(2 * time.Hour)
	b.wantPending(state.Staged)
	b.wantReport(reboot.Waiting, reboot.ReasonLock, "held by other")
	if since := b.last.Since.Format("15:04"); since != "02:00" {
		t.Errorf("waiting since %s", since)
	}

	b.lock.SetHolder("")
	b.run(30 * time.Minute)
	b.want("2", 1, "")
	b.wantReport(reboot.Idle, "", "")
}

func TestStagesAgainForAnAccountMadeMeanwhile(t *testing.T) {
	b := newBench(t, "app")
	b.window("Sat 02:00-04:00")
	b.run(13 * time.Hour)
	b.wantPending(state.Staged)
	testenv.Check(t, os.WriteFile(b.Etc()+"/passwd", []byte("root:x:0:0::/root:/bin/sh\nmine:x:990:0::/:\n"), 0o644))

	b.run(3 * time.Hour)
	b.want("app", 1, "")
	if passwd, err := os.ReadFile(b.Etc() + "/passwd"); !strings.HasSuffix(string(passwd), "mine:x:990:0::/:\napp:x:799:0::/:\n") {
		t.Errorf("the accounts are %q (%v)", passwd, err)
	}
}

func TestGoesOnAfterAKillOrPowerCutAtAnyPoint(t *testing.T) {
	for _, tag := range []string{"2", "bad"} {
		for _, powerCut := range []bool{false, true} {
			for point, reached := 1, true; reached; point++ {
				reached = false // it stays so if -run leaves this point out
				t.Run(fmt.Sprint(tag, ",", powerCut, ",", point), func(t *testing.T) {
					b, calls, held, tried := newBench(t, tag), 0, false, []string{tag}
					b.Hook = func() {
						if calls++; calls == point {
							held = b.last.Reason == reboot.ReasonHeld
							testmachine.Kill()
						}
					}
					if powerCut {
						b.killed = func() {
							if b.OnTrial() {
								tried = append(tried, tag) // GRUB's second try
							}
							b.Boot()
						}
					}
					b.run(10 * time.Minute)
					if point == 1 && calls == 0 {
						t.Fatal("the agent was never killed")
					}
					// A kept lock is asked about for ever, so a bad image has no last point.
					reached = calls >= point && !held
					version, holder := "2", ""
					if tag == "bad" {
						version, holder = "1", "me"
					}
					// A power cut may start the trial in place of the agent's one reboot.
					b.want(version, min(b.Reboots, 1), holder)
					if !slices.Equal(b.Tried, tried) {
						t.Fatalf("tried %v", b.Tried)
					}
				})
				reached = reached && !t.Failed()
			}
		}
	}
}

func TestFallbackKeepsTheLockUntilItIsReleased(t *testing.T) {
	b := newBench(t, "bad")
	b.run(3 * time.Hour)
	b.want("1", 1, "me")
	b.wantReport(reboot.RolledBack, reboot.ReasonHeld, "repair --release")

	_, err := b.Command().Release(t.Context())
	testenv.Check(t, err)
	b.run(3 * time.Hour)
	b.want("1", 1, "")
	b.wantReport(reboot.RolledBack, "", "bad failed (no-boot)")

	b.World.Tag = "2"
	b.run(2 * time.Hour)
	b.want("2", 2, "")
}

func TestKeptLockIsNoCauseToStepEverySecond(t *testing.T) {
	b := newBench(t, "bad")
	b.run(10 * time.Minute)
	b.wantReport(reboot.RolledBack, reboot.ReasonHeld, "")
	var rested time.Duration
	for range 20 {
		r, _ := b.Step(t.Context())
		b.World.Now, rested = b.World.Now.Add(r.Next), rested+r.Next
	}
	if rested < 2*time.Minute {
		t.Errorf("20 steps in %s", rested)
	}
}

func TestFailedCheckFallsBackAndKeepsTheLock(t *testing.T) {
	b := newBench(t, "sick")
	b.run(3 * time.Hour)
	b.want("1", 1, "me")
	_, err := b.Command().Release(t.Context())
	testenv.Check(t, err)
	b.run(3 * time.Hour)
	b.want("1", 1, "")
	b.wantReport(reboot.RolledBack, "", "sick failed (checks): the check database")
}

func TestInhibitorThatOutlastsTheWindow(t *testing.T) {
	b := newBench(t, "2")
	b.window("12:00-12:30")
	b.Inhibited, b.Config.Reboot.Drain.Timeout = true, time.Hour
	b.run(20 * time.Minute)
	b.want("1", 0, "me")
	b.wantReport(reboot.Waiting, reboot.ReasonInhibitor, "backup")

	b.run(11 * time.Minute)
	b.Inhibited = false
	b.run(time.Hour)
	b.want("1", 0, "")
	b.wantPending(state.Staged)
	b.run(23 * time.Hour)
	b.want("2", 1, "")
}

func TestNeverTriesAnImageThatWasWithdrawn(t *testing.T) {
	for tag, reboots := range map[string]int{"1": 0, "2": 1} {
		b := newBench(t, "bad")
		b.lock.SetHolder("other")
		b.run(10 * time.Minute)
		b.World.Tag = tag
		b.lock.SetHolder("")
		b.run(10 * time.Minute)
		b.want(tag, reboots, "")
	}
}

func TestLeavesAPersonsChoiceAlone(t *testing.T) {
	b := newBench(t, "2")
	b.lock.SetHolder("other")
	b.run(10 * time.Minute)
	b.stage(flow.Explicit, "1.5")
	b.lock.SetHolder("")
	b.run(24 * time.Hour)
	b.want("1", 0, "")
	b.wantReport(reboot.Paused, "", "`osupgrade upgrade` with no image")

	b.stage(flow.Tracked, "2")
	b.run(2 * time.Hour)
	b.want("2", 1, "")
}

func TestPausesAfterAChoiceInTheMenu(t *testing.T) {
	b := newBench(t, "2")
	b.run(time.Hour)
	b.want("2", 1, "")
	b.BootFromMenu(1)
	b.World.Tag = "3"
	b.run(24 * time.Hour)
	b.want("1", 1, "")
	b.wantReport(reboot.Paused, "", "chosen in GRUB's menu")
}

func TestDoesNotStageTheSameThingOverAndOver(t *testing.T) {
	b := newBench(t, "1")
	if b.run(48 * time.Hour); b.Stagings != 1 {
		t.Errorf("an unchanged tag was opened %d times", b.Stagings)
	}
	b.World.Tag = "iso"
	if b.run(48 * time.Hour); b.Stagings > 10 {
		t.Errorf("a refused image was opened %d times", b.Stagings)
	}
	b.wantReport(reboot.Failing, agent.ReasonImage, "carries an ISO")
	b.want("1", 0, "")
}

func TestPollsAreSpreadAroundTheInterval(t *testing.T) {
	b := newBench(t, "1")
	b.run(time.Hour)
	gaps := map[time.Duration]bool{}
	for range 20 {
		checked := b.last.Checked
		for b.last.Checked.Equal(checked) {
			b.run(time.Minute)
		}
		gap := b.last.Checked.Sub(checked)
		if gaps[gap] = true; gap < 54*time.Minute || gap > 67*time.Minute {
			t.Fatalf("polled again after %s", gap)
		}
	}
	if len(gaps) < 3 {
		t.Errorf("a fleet would poll in step: %v", gaps)
	}
}

func TestWithNoIntervalItOnlyFinishesWhatItIsAsked(t *testing.T) {
	b := newBench(t, "3")
	b.Config.Interval = 0
	b.stage(flow.Tracked, "2")
	b.run(3 * time.Hour)
	b.want("1", 0, "")

	b.lock.SetHolder("other")
	for _, cancel := range []bool{true, false} {
		if _, err := b.Command().Reboot(t.Context(), agent.Request{}); !errors.Is(err, fault.Later) || !strings.Contains(err.Error(), "held by other") {
			t.Fatalf("got %v", err)
		}
		if cancel {
			if result, err := b.Command().Cancel(t.Context()); err != nil || result.Outcome != api.Cancelled {
				t.Fatalf("got %+v, %v", result, err)
			}
			b.run(time.Hour)
			b.wantReport(reboot.Idle, "", "")
		}
	}
	b.lock.SetHolder("")
	b.run(time.Hour)
	b.want("2", 1, "")

	// With nothing staged it is a plain reboot, and still takes its turn.
	_, err := b.Command().Reboot(t.Context(), agent.Request{})
	testenv.Check(t, err)
	b.want("2", 2, "me")
	b.run(time.Hour)
	b.want("2", 2, "")
}

func TestRebootNowSkipsWindowAndLock(t *testing.T) {
	b := newBench(t, "2")
	b.window("Sat 02:00-04:00")
	b.lock.SetHolder("other")
	b.run(time.Hour)
	_, err := b.Command().RebootNow(t.Context())
	testenv.Check(t, err)
	b.Boot()
	b.Confirm()
	b.run(24 * time.Hour)
	b.want("2", 1, "other")
}

func TestReleasesTheCoordinatorThatItAsked(t *testing.T) {
	b := newBench(t, "2")
	b.Inhibited = true
	b.run(10 * time.Minute)
	b.want("1", 0, "me")
	sentinel := filepath.Join(t.TempDir(), "reboot-required")
	b.Config.Reboot.Coordinator, b.Config.Reboot.Kured.Sentinel = config.CoordinatorKured, sentinel
	b.Agent().Configure(b.Config)
	b.run(10 * time.Minute)
	b.want("1", 0, "")
	b.wantPending(state.Trial)
	b.wantReport(reboot.Waiting, reboot.ReasonOperator, "kured")
	_, err := os.Stat(sentinel)
	testenv.Check(t, err)
}

func TestDamagedRecordNeitherLeaksNorFreesTheLock(t *testing.T) {
	for _, c := range []struct{ tag, runs, holder string }{{"2", "2", ""}, {"bad", "1", "me"}} {
		b := newBench(t, c.tag)
		for b.Reboots == 0 {
			b.run(time.Second)
		}
		testenv.Check(t, os.WriteFile(filepath.Join(b.Records(), "agent.json"), []byte("\x00\x00"), 0o644))
		b.run(time.Hour)
		b.want(c.runs, 1, c.holder)
	}
}

func TestUnreadableRecordStopsTheAgentAndIsKept(t *testing.T) {
	b := newBench(t, "2")
	b.Inhibited = true
	b.run(10 * time.Minute)
	b.want("1", 0, "me")

	// A link to itself cannot be read, even by root, and yet can be replaced.
	path := filepath.Join(b.Records(), "agent.json")
	testenv.Check(t, os.Rename(path, path+".whole"))
	testenv.Check(t, os.Symlink(path, path))
	b.Inhibited = false
	b.run(time.Hour)
	b.want("1", 0, "me")
	b.wantReport(reboot.Failing, agent.ReasonError, "agent.json")
	_, err := os.Readlink(path)
	testenv.Check(t, err)

	testenv.Check(t, os.Rename(path+".whole", path))
	b.run(time.Hour)
	b.want("2", 1, "")
}
