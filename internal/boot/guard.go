package boot

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
)

const (
	guardName = "osupgrade-trial-guard"
	// The confirm unit has this long past the deadline to give a better reason.
	guardGrace = 30 * time.Second
	// How long an orderly reboot may take: when a check failed, and when the boot hung.
	orderlyReboot, hungReboot = 3 * time.Minute, 20 * time.Second
	// SIGRTMIN+5 makes systemd reboot, with no need for D-Bus.
	systemdReboot = syscall.Signal(39)
)

// startGuard starts the process that ends a trial whose boot hangs. It is no
// unit, so it works in emergency mode, and when systemd itself is what hangs.
func startGuard() error {
	_, err := syscall.ForkExec(self, []string{guardName}, &syscall.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Setsid: true}})
	if err != nil {
		return fmt.Errorf("start the trial's guard: %w", err)
	}
	return nil
}

func guard(ctx context.Context) {
	boot, err := deployment.Booted()
	if err != nil || !boot.Trial {
		return
	}
	warn("the guard's memory", os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0))
	for !decided(ctx, boot.ID) {
		if live.ReadFacts().Left()+guardGrace <= 0 {
			fallBack(ctx, boot.ID)
			return
		}
		time.Sleep(3 * time.Second)
	}
}

// decided reports whether the trial was confirmed, or rolled back by somebody
// who then owns the reboot.
func decided(ctx context.Context, id int) bool {
	status, _ := node.Peek(ctx)
	d := status.Find(id)
	return d != nil && (d.State == state.Good || d.Reason == state.RolledBack)
}

func fallBack(ctx context.Context, id int) {
	// Whatever hung the boot may hang the write, too.
	failed := make(chan bool, 1)
	go func() {
		ours, err := node.FailTrial(ctx, state.Failure{Reason: state.NoBoot, Message: "the boot had not finished at health.timeout"})
		warn("the node's records", err)
		failed <- ours || err != nil
	}()
	patience := hungReboot
	select {
	case ours := <-failed:
		if decided(ctx, id) {
			return
		}
		if !ours {
			patience = orderlyReboot
		}
	case <-time.After(time.Minute):
	}
	logrus.Errorf("deployment %d was not confirmed in time: falling back", id)
	warn("systemd", syscall.Kill(1, systemdReboot))
	time.Sleep(patience)
	forceReboot()
}

// forceReboot is only ever reached on a trial that osupgrade booted.
func forceReboot() {
	synced := make(chan struct{})
	go func() {
		unix.Sync()
		close(synced)
	}()
	select {
	case <-synced:
	case <-time.After(15 * time.Second):
	}
	logrus.Errorf("reboot: %v", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
	os.Exit(1)
}
