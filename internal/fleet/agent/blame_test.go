package agent_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// soaking never ends a turn, and notes what it is told of the node's health.
type soaking struct {
	reboot.Coordinator
	fault *string
}

func (s soaking) Release(_ context.Context, target reboot.Target, _ reboot.Outcome) error {
	*s.fault = target.Fault
	return reboot.Waitf(reboot.ReasonSoak, "the end of its soak")
}

func TestTheFleetHearsTheNameOfAFailedCheckAndNotItsOutput(t *testing.T) {
	b, fault := newBench(t, "2"), ""
	b.Config.Reboot.Kubernetes.Soak = time.Hour
	b.Connect = func(settings config.Reboot, bootID string) (reboot.Coordinator, error) {
		c, err := agent.Connect(settings, bootID)
		return soaking{c, &fault}, err
	}
	b.run(90 * time.Minute)
	b.Sick = true
	b.run(5 * time.Minute)
	if !strings.Contains(fault, "database") || strings.Contains(fault, "it does not answer") {
		t.Errorf("the coordinator was told %q", fault)
	}
}
