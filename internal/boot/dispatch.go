package boot

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// self is where a deployment has this program.
const self = "/" + deployment.Binary

// Dispatch does not return if this process is a node's init, a trial's guard, a unit that init
// has written, or the last step of undoing an adoption. It tells them by the program's name.
//
// It is the only way to the real kernel: all else in this package acts on what it is given.
func Dispatch() {
	ctx, node := context.Background(), flow.Booted(config.Overrides{}.Load)
	switch tree := inTree.FindStringSubmatch(os.Args[0]); {
	case os.Getpid() == 1 && os.Args[0] == adopted.ShutdownProgram && len(os.Args) > 1:
		logToConsole()
		finishUndo(os.Args[1])
	case os.Getpid() == 1 && (os.Args[0] == self || tree != nil):
		logToConsole()
		warn("mount the kernel's filesystems", mountKernelFilesystems())
		var disk Disk = Partitions{FindDevice: partition.Booted}
		if tree != nil {
			if err := enterTree(tree[1]); err != nil {
				// The kernel panics, which on a trial is the fallback.
				logrus.Fatalf("make %s the root: %v", tree[1], err)
			}
			disk = adoptedDisk{}
		}
		syscall.Umask(0o022)
		prepareOrReboot(ctx, Init{Root: "/", Node: node, Disk: disk, Mounter: linux{}, Kernel: linux{}})
		execSystemd()
	case os.Args[0] == live.GuardName:
		runGuard(node, func(g Guard) {
			warn("exempt the guard from the OOM killer", os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0))
			g.Watch(ctx, os.Stdin)
		})
	case os.Args[0] == emergencyName:
		runGuard(node, func(g Guard) { g.FallBack(ctx, "the boot ended in emergency mode") })
	case os.Args[0] == resetName:
		runUnit(func(ctx context.Context) error { return judgeReset(ctx, node) })
	case os.Args[0] == labelName && len(os.Args) == 2:
		runUnit(func(ctx context.Context) error { return root("/").labelMounted(ctx, os.Args[1]) })
	case os.Args[0] == hooksName && len(os.Args) == 2:
		runUnit(func(ctx context.Context) error { return node.RunHooks(ctx, state.HookStage(os.Args[1])) })
	}
}

// prepareOrReboot returns if systemd is to start.
func prepareOrReboot(ctx context.Context, init Init) {
	// When init dies the kernel panics. On a trial that is the fallback, but a good deployment must boot.
	if booted, _ := deployment.Booted(); !booted.Trial {
		defer func() {
			if bug := recover(); bug != nil {
				logrus.Errorf("booting on after a bug: %v\n%s", bug, debug.Stack())
			}
		}()
	}
	if init.Prepare(ctx) != nil {
		forceReboot()
	}
}

func runGuard(node *flow.Node, run func(Guard)) {
	logToConsole()
	if booted, err := deployment.Booted(); err == nil {
		run(Guard{Node: node, Boot: booted, Reboot: rebootWithin})
	}
	os.Exit(0)
}

// runUnit does the work of a unit that init has written, until systemd stops it.
func runUnit(work func(context.Context) error) {
	logrus.SetFormatter(&logrus.TextFormatter{DisableTimestamp: true, DisableQuote: true})
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	if err := work(ctx); err != nil && ctx.Err() == nil {
		logrus.Fatal(err)
	}
	os.Exit(0)
}
