package flow_test

import (
	"errors"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func TestReadersWorkOnANodeThatStages(t *testing.T) {
	m := testmachine.New(testmachine.NewWorld(t, "2"))
	stager, reads := *m.Node, 0
	stager.Progress = func(image.Progress) {
		if reads++; reads > 1 {
			return
		}
		if verdicts, err := m.Node.Verify(t.Context(), 0); err != nil || len(verdicts) != 1 || !verdicts[0].OK {
			t.Errorf("verify: %+v, %v", verdicts, err)
		}
		if _, err := m.Node.LocalDiff(t.Context(), nil); err != nil {
			t.Errorf("diff --local: %v", err)
		}
	}
	r, err := stager.Upgrade(t.Context(), flow.Request{Image: m.World.Image("2")})
	if err != nil || r.Outcome != api.Armed || reads == 0 {
		t.Fatalf("%+v, %v", r, err)
	}
}

func TestAVerdictDoesNotWaitForAReader(t *testing.T) {
	m := testmachine.New(testmachine.NewWorld(t, "2"))
	_, err := m.Node.Upgrade(t.Context(), flow.Request{Image: m.World.Image("2")})
	testenv.Check(t, err)
	m.Boot()
	reader, err := m.Node.Machine.Open(t.Context(), machine.Read)
	testenv.Check(t, err)
	defer reader.Close()
	if r, err := m.Node.Rollback(t.Context(), 0); err != nil || r.Outcome != api.RolledBack {
		t.Fatalf("%+v, %v", r, err)
	}
}

func TestADeploymentIsNotRemovedUnderAReader(t *testing.T) {
	m, logged := testmachine.New(testmachine.NewWorld(t, "2")), captureLog(t)
	_, err := m.Node.Upgrade(t.Context(), flow.Request{Image: m.World.Image("2")})
	testenv.Check(t, err)
	reader, err := m.Node.Machine.Open(t.Context(), machine.Read)
	testenv.Check(t, err)
	replaced := make(chan error, 1)
	go func() {
		_, err := m.Node.Upgrade(t.Context(), flow.Request{Image: m.World.Image("3")})
		replaced <- err
	}()
	for !logged("waiting for") && len(replaced) == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	if s := m.Status(); s.Next != 2 || s.Staging == nil || s.Staging.Step != api.StepRemoving {
		t.Errorf("beside the reader the node is %+v", s)
	}
	testenv.Check(t, errors.Join(reader.Close(), <-replaced))
	if s := m.Status(); s.Next != 3 {
		t.Errorf("after the reader the node is %+v", s)
	}
}
