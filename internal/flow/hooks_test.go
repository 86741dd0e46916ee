package flow_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

type hookedNode struct {
	*testmachine.Machine
	t    *testing.T
	root string
}

// newHookedNode has the hooks a and b at each stage. Each notes its run, and then runs the file STAGE-NAME if there is one.
func newHookedNode(t *testing.T) hookedNode {
	n := hookedNode{testmachine.New(testmachine.NewWorld(t, "1")), t, t.TempDir()}
	n.Node.Host.Hooks = host.HooksIn(n.root, n.root+"/lock")
	for _, stage := range []state.HookStage{state.PreArm, state.FirstBoot, state.AfterConfirm, state.AfterRollback} {
		for _, name := range []string{"a", "b"} {
			n.write(fmt.Sprintf("etc/osupgrade/hooks/%s.d/%s", stage, name), fmt.Sprintf(`#!/bin/sh
cd %s; me=$OSUPGRADE_STAGE-%s
echo $me:$OSUPGRADE_FROM_VERSION:$OSUPGRADE_TO_VERSION >>log
[ ! -e $me ] || . ./$me`, n.root, name))
		}
	}
	return n
}

func (n hookedNode) write(name, content string) {
	path := filepath.Join(n.root, name)
	testenv.Check(n.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)))
}

// wantRuns checks the runs since the last call.
func (n hookedNode) wantRuns(want string) {
	n.t.Helper()
	log, _ := os.ReadFile(n.root + "/log")
	if got := strings.Join(strings.Fields(string(log)), " "); got != want {
		n.t.Fatalf("want the runs %q, got %q", want, got)
	}
	n.write("log", "")
}

func (n hookedNode) upgrade(version string) error {
	_, err := n.Node.Upgrade(n.t.Context(), flow.Request{Image: n.World.Image(version)})
	return err
}

// boot does what the units do.
func (n hookedNode) boot(ctx context.Context) (err error) {
	n.Boot()
	stages, err := n.Node.DueHooks(ctx)
	for _, stage := range stages {
		err = errors.Join(err, n.Node.RunHooks(ctx, stage))
	}
	return err
}

func (n hookedNode) failures() []api.Event {
	events, err := n.Node.History(n.t.Context())
	testenv.Check(n.t, err)
	return slices.DeleteFunc(events, func(e api.Event) bool { return e.Check == "" })
}

func TestEachHookRunsOnceForAnUpgradeAndItsRollback(t *testing.T) {
	n := newHookedNode(t)
	testenv.Check(t, errors.Join(n.upgrade("2"), n.upgrade("2")))
	n.wantRuns("pre-arm-a:1:2 pre-arm-b:1:2")
	testenv.Check(t, errors.Join(n.boot(t.Context()), n.boot(t.Context())))
	n.wantRuns("first-boot-a:1:2 first-boot-b:1:2")
	n.Confirm()
	n.Confirm()
	testenv.Check(t, n.boot(t.Context()))
	n.wantRuns("confirmed-a:1:2 confirmed-b:1:2")

	testenv.Check(t, n.upgrade("3"))
	rollBack := func() {
		_, err := n.Node.Rollback(t.Context(), 0)
		testenv.Check(t, errors.Join(err, n.boot(t.Context()), n.boot(t.Context())))
	}
	rollBack()
	n.wantRuns("pre-arm-a:2:3 pre-arm-b:2:3") // and none for the cancellation
	testenv.Check(t, errors.Join(n.upgrade("4"), n.boot(t.Context())))
	n.Confirm()
	n.write("log", "")
	rollBack()
	n.wantRuns("rolled-back-a:2:4 rolled-back-b:2:4")
}

func TestAFailedPreArmHookArmsNothing(t *testing.T) {
	n := newHookedNode(t)
	n.write("pre-arm-a", "echo the dump failed; exit 1")
	for range 2 {
		if err := n.upgrade("2"); !errors.Is(err, fault.Later) || fault.Output(err) != "the dump failed" {
			t.Fatalf("got %v", err)
		}
	}
	n.wantRuns("pre-arm-a:1:2 pre-arm-a:1:2")
	if s, failures := n.Status(), n.failures(); s.Next != 1 || s.Find(2).State != api.StateStaged || len(failures) != 1 || failures[0].Output != "the dump failed" {
		t.Fatalf("the node is %+v, after %+v", s, failures)
	}
	n.write("pre-arm-a", "")
	if _, err := n.Node.Arm(t.Context(), 2, flow.Explicit); err != nil || n.Status().Next != 2 {
		t.Fatalf("got %v", err)
	}
	n.wantRuns("pre-arm-a:1:2 pre-arm-b:1:2")
}

func TestAFailedFirstBootHookFailsTheTrialAndOthersAreReported(t *testing.T) {
	n := newHookedNode(t)
	n.write("first-boot-a", "echo no such column; exit 1")
	n.write("rolled-back-a", "exit 2")
	testenv.Check(t, n.upgrade("2"))
	if err := n.boot(t.Context()); !errors.Is(err, flow.ErrFellBack) {
		t.Fatalf("the trial gave %v", err)
	}
	if err := n.boot(t.Context()); err == nil || errors.Is(err, flow.ErrFellBack) || n.Version() != "1" {
		t.Fatalf("version %s gave %v", n.Version(), err)
	}
	testenv.Check(t, n.boot(t.Context()))
	n.wantRuns("pre-arm-a:1:2 pre-arm-b:1:2 first-boot-a:1:2 rolled-back-a:1:2 rolled-back-b:1:2")
	if f := n.failures(); len(f) != 2 || f[0].Event != "failed" || f[0].Output != "no such column" || f[1].Event != "hook-failed" || f[1].Check != "rolled-back.d/a" {
		t.Errorf("the failures are %+v", f)
	}
}

func TestATrialThatNeverCameUpIsRolledBack(t *testing.T) {
	n := newHookedNode(t)
	testenv.Check(t, errors.Join(n.upgrade("bad"), n.boot(t.Context())))
	n.wantRuns("pre-arm-a:1:bad pre-arm-b:1:bad rolled-back-a:1:bad rolled-back-b:1:bad")
}

func TestOnlyAHookThatWasCutShortRunsAgain(t *testing.T) {
	n := newHookedNode(t)
	testenv.Check(t, n.upgrade("2"))
	testenv.Run(t, "mkfifo", n.root+"/started")
	n.write("first-boot-b", "rm $me; : >started; sleep 1000")
	ctx, cutPower := context.WithCancel(t.Context())
	go func() {
		_, _ = os.ReadFile(n.root + "/started")
		cutPower()
	}()
	if err := n.boot(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	testenv.Check(t, n.boot(t.Context()))
	n.wantRuns("pre-arm-a:1:2 pre-arm-b:1:2 first-boot-a:1:2 first-boot-b:1:2 first-boot-b:1:2")
}

func TestANodesHookThatLostItsModeFailsTheTrialButNotTheImage(t *testing.T) {
	n := newHookedNode(t)
	testenv.Check(t, n.upgrade("2"))
	for _, hook := range []string{"first-boot.d/a", "rolled-back.d/a"} {
		testenv.Check(t, os.Chmod(n.root+"/etc/osupgrade/hooks/"+hook, 0o644))
	}
	if err := n.boot(t.Context()); !errors.Is(err, flow.ErrFellBack) {
		t.Fatalf("the trial gave %v", err)
	}
	if err := n.boot(t.Context()); err == nil || errors.Is(err, flow.ErrFellBack) {
		t.Fatalf("the good system gave %v", err)
	}
	n.wantRuns("pre-arm-a:1:2 pre-arm-b:1:2 rolled-back-b:1:2")
	if s := n.Status(); s.Next != 1 || s.Find(2).Reason != api.FailureNodeFault || len(s.Quarantine) > 0 {
		t.Errorf("the node is %+v", s)
	}
}
