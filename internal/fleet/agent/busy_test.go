package agent_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestWaitsForAnotherRunWithoutFailing(t *testing.T) {
	t.Parallel()
	b := newBench(t, "2")
	other, err := lock.Await(t.Context(), filepath.Join(b.Run(), "lock"), 0)
	testenv.Check(t, err)
	b.Agent()
	b.World.Now = b.World.Now.Add(time.Minute)
	b.last, _ = b.Step(t.Context())
	b.wantReport(reboot.Waiting, "busy", "another run")

	testenv.Check(t, other.Release())
	b.run(20 * time.Second)
	b.want("2", 1, "me")
}
