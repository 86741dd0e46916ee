package agent_test

import (
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestAReleaseAgesBeforeItIsStaged(t *testing.T) {
	b := newBench(t, "bad")
	b.Config.MinAge, b.Config.Interval = 24*time.Hour, 10*time.Hour
	b.run(9 * time.Hour)
	b.wantReport(reboot.Waiting, agent.ReasonAge, "to reach minAge, at 2026-01-03T12:0")

	// It is withdrawn, and its successor has the whole time before it, across a reboot.
	b.World.Tag = "2"
	b.Boot()
	b.run(12 * time.Hour)
	b.Boot()
	b.run(11*time.Hour + 50*time.Minute)
	if b.wantReport(reboot.Waiting, agent.ReasonAge, ""); b.Stagings > 0 {
		t.Fatal("it was staged early")
	}
	b.run(20 * time.Minute)
	b.want("2", 1, "")
	b.wantReport(reboot.Idle, "", "")
}

func TestANodesOwnFaultFreesTheLock(t *testing.T) {
	b := newBench(t, "2")
	b.Sick = true
	b.run(3 * time.Hour)
	b.want("1", 1, "")
	b.wantReport(reboot.RolledBack, "", "2 failed (checks)")
}
