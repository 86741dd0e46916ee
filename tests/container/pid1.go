package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/boot"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const (
	pid1Argument = "osupgrade-test-pid1"
	// PID 1 reboots by ending with this code.
	exitReboot = 42
	// rebootSignal asks systemd for a reboot.
	rebootSignal = syscall.Signal(39)
)

// request is what the host asks of PID 1. The reply is a rig.Output.
type request struct {
	Do     action
	Script string
}

type action string

const (
	runScript        action = "run"
	awaitBasicTarget action = "await basic.target"
	awaitUnits       action = "await the units"
	flushDisks       action = "flush the disks"
	// These have no reply, since the node may be gone by then.
	startScript  action = "start"
	passDeadline action = "pass the deadline"
)

// Main does not return if this process is a container's PID 1 or its guard. TestMain must call it first.
func Main() {
	switch {
	case os.Getpid() == 1 && len(os.Args) == 2 && os.Args[1] == pid1Argument:
		exit(runPID1())
	case os.Getppid() == 1 && os.Args[0] == live.GuardName:
		exit(runGuard())
	}
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "the harness:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func reboot() { os.Exit(exitReboot) }

func runPID1() error {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var m machine
	if err := requests.Decode(&m); err != nil {
		return err
	}
	if err := m.leaveHost(); err != nil {
		return err
	}
	choice, err := runGRUB()
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "GRUB starts deployment %d\n", choice.ID)
	if err := errors.Join(replies.Encode(choice.ID), switchRoot(choice)); err != nil {
		return err
	}
	k := &kernel{toGuard: io.Discard}
	init := boot.Init{Root: "/", Node: bootedNode(), Disk: boot.Partitions{FindDevice: partition.Booted}, Mounter: k, Kernel: k}
	if init.Prepare(context.Background()) != nil {
		reboot()
	}
	sd, err := startSystemd(m.Hangs)
	if err != nil {
		return err
	}
	// A script or a unit may hang, and the node must still go when the test does.
	pending := make(chan request, 8)
	go func() {
		for {
			var r request
			if requests.Decode(&r) != nil {
				os.Exit(0)
			}
			pending <- r
		}
	}()
	for err == nil {
		err = serve(<-pending, replies, k, sd)
	}
	return err
}

func serve(r request, replies *json.Encoder, k *kernel, sd *systemd) error {
	var reply rig.Output
	script := exec.Command("/bin/sh", "-c", r.Script)
	switch r.Do {
	case passDeadline:
		_, err := fmt.Fprintln(k.toGuard, -3600)
		return err
	case startScript:
		script.Stdout, script.Stderr = os.Stderr, os.Stderr
		return script.Start()
	case awaitBasicTarget:
		<-sd.basicTarget
	case awaitUnits:
		sd.running.Wait()
	case flushDisks:
		for _, dir := range []string{"/", live.Boot, live.Data} {
			if err := flush(dir); err != nil {
				return err
			}
		}
	case runScript:
		var stdout, stderr strings.Builder
		script.Stdout, script.Stderr = &stdout, &stderr
		if err := script.Run(); script.ProcessState == nil {
			return err
		}
		reply = rig.Output{Code: script.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
	}
	return replies.Encode(reply)
}

func flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

func bootedNode() *flow.Node { return flow.Booted(config.Overrides{}.Load) }

// runGuard is the real guard, but for the reboot.
func runGuard() error {
	booted, err := deployment.Booted()
	if err != nil {
		return err
	}
	guard := boot.Guard{Node: bootedNode(), Boot: booted, Reboot: func(time.Duration) { err = syscall.Kill(1, rebootSignal) }}
	guard.Watch(context.Background(), os.Stdin)
	return err
}

// kernel is init's Kernel and Mounter. After leaveHost its calls reach only the container.
type kernel struct{ toGuard io.Writer }

func (*kernel) Mount(source, dir, kind string, flags uintptr, options string) error {
	return mount(source, dir, kind, flags, options)
}

func (*kernel) Unmount(dir string, flags int) error { return unix.Unmount(dir, flags) }
func (*kernel) MakeMountPoint(dir string) error     { return os.MkdirAll(dir, 0o755) }
func (*kernel) Hostname() (string, error)           { return os.Hostname() }
func (*kernel) SetHostname(name string) error       { return unix.Sethostname([]byte(name)) }
func (*kernel) Run(cmd *exec.Cmd) error             { return cmd.Run() }

// StartGuard starts this test program, since the node's own would force a reboot.
func (k *kernel) StartGuard() (int, io.Writer, error) {
	guard := &exec.Cmd{Path: "/proc/self/exe", Args: []string{live.GuardName}, Stderr: os.Stderr}
	deadlines, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return 0, nil, err
	}
	k.toGuard = deadlines
	return guard.Process.Pid, deadlines, nil
}
