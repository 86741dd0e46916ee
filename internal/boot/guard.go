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
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
)

const (
	// The confirm unit has this long past the deadline to give a better reason.
	guardGrace = 30 * time.Second
	// How long an orderly reboot may take: when a check failed, and when the boot hung.
	orderlyReboot, hungReboot = 3 * time.Minute, 20 * time.Second
	// SIGRTMIN+5 makes systemd reboot, with no need for D-Bus.
	systemdReboot = syscall.Signal(39)
)

// startGuard starts the process that ends a trial whose boot hangs. It is no
// unit, so it works in emergency mode, and when systemd itself is what hangs.
func (b *boot) startGuard() error {
	deadlines, toGuard, err := os.Pipe()
	if err == nil {
		defer deadlines.Close()
		b.facts.Guard, err = syscall.ForkExec(self, []string{live.GuardName},
			&syscall.ProcAttr{Dir: "/", Files: []uintptr{deadlines.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true}})
	}
	if err != nil {
		return fmt.Errorf("start the trial's guard: %w", err)
	}
	b.toGuard = toGuard
	return nil
}

// guard touches no file until the deadline, and a confirmation kills it. Under SELinux it
// stays in the kernel's domain, which a policy may allow little more than a reboot.
func guard(ctx context.Context) {
	boot, err := deployment.Booted()
	if err != nil {
		return
	}
	warn("the guard's memory", os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0))
	late := time.NewTimer(config.Default().Health.Timeout + guardGrace)
	go func() {
		var facts live.Facts
		for {
			if _, err := fmt.Fscanln(os.Stdin, &facts.Deadline); err != nil {
				return
			}
			late.Reset(facts.Left() + guardGrace)
		}
	}()
	// Any other boot that has a guard is on the fresh state of a reset.
	if <-late.C; !boot.Trial {
		giveUpReset(ctx)
	} else if !decided(ctx, boot.ID) {
		fallBack(ctx, boot.ID)
	}
}

// decided reports whether the trial was confirmed, or rolled back by somebody
// who then owns the reboot.
func decided(ctx context.Context, id int) bool {
	status, _ := node.RecordedStatus(ctx)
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

// forceReboot is only ever reached on a trial or a reset that osupgrade booted.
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
