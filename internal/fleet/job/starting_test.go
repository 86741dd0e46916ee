package job

import (
	"context"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

func TestNothingIsDrainedOrArmedWhileThePodsAreStarting(t *testing.T) {
	m := newMachine(t)
	looks := 0
	m.worker.Starting = func(context.Context) string {
		if m.wantState(0, "2:staged *1:good"); looks > 0 {
			return ""
		}
		looks++
		return "a pod"
	}
	m.want(Request{Image: m.publish("2.0", testimage.OS("2.0"))}, 6, "reboot-pending")
	if m.wantState(1, "*2:trial 1:good"); looks == 0 {
		t.Error("it did not look")
	}
}
