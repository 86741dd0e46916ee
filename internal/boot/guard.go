package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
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
	warn("the unit that ends emergency mode", installEmergencyUnit())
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
	<-late.C
	fallBack(ctx, boot, "the boot had not finished at health.timeout")
}

// emergencyName is the name under which this program ends a trial that has dropped into emergency mode.
const emergencyName = "osupgrade-emergency"

// Nothing leaves emergency mode but a person, and one who asks for it in GRUB may stay until the deadline.
const emergencyUnit = `[Unit]
Description=End the osupgrade trial, since the boot has failed
DefaultDependencies=no
ConditionKernelCommandLine=!emergency
ConditionKernelCommandLine=!-b
ConditionKernelCommandLine=!systemd.unit=emergency.target

[Service]
ExecStart=@` + self + " " + emergencyName + "\n"

func installEmergencyUnit() error {
	const name = emergencyName + ".service"
	return errors.Join(writeUnit(name, emergencyUnit), symlink("../"+name, filepath.Join(unitDir, "emergency.target.wants", name)))
}

func endEmergency(ctx context.Context) {
	if boot, err := deployment.Booted(); err == nil {
		fallBack(ctx, boot, "the boot ended in emergency mode")
	}
}

// decided reports whether the trial was confirmed, or rolled back by somebody
// who then owns the reboot.
func decided(ctx context.Context, id int) bool {
	status, _ := node.RecordedStatus(ctx)
	d := status.Find(id)
	return d != nil && (d.State == state.Good || d.Reason == state.RolledBack)
}

// giveUp records the end of a trial or of a reset. It reports whether the node may stay as it
// is, since that was decided already, and else how long the reboot may take.
func giveUp(ctx context.Context, boot deployment.Boot, failure state.Failure) (stay bool, patience time.Duration) {
	// Any other boot that has a guard is on the fresh state of a reset.
	if !boot.Trial {
		mustLeave, err := node.FailReset(ctx, failure)
		warn("the node's records", err)
		return !mustLeave && err == nil, hungReboot
	}
	ours, err := node.FailTrial(ctx, failure)
	warn("the node's records", err)
	if ours || err != nil {
		return decided(ctx, boot.ID), hungReboot
	}
	return decided(ctx, boot.ID), orderlyReboot
}

// fallBack ends a trial, or a boot on fresh state. If the failure cannot be recorded, the count of tries bounds either.
func fallBack(ctx context.Context, boot deployment.Boot, why string) {
	if boot.Trial && decided(ctx, boot.ID) {
		return
	}
	type verdict struct {
		stay     bool
		patience time.Duration
	}
	recorded := make(chan verdict, 1)
	go func() {
		stay, patience := giveUp(ctx, boot, state.Failure{Reason: state.NoBoot, Message: why})
		recorded <- verdict{stay, patience}
	}()
	v := verdict{patience: hungReboot}
	select {
	case v = <-recorded:
	case <-time.After(time.Minute): // whatever hung the boot may hang the write, too
	}
	if v.stay {
		return
	}
	logrus.Errorf("deployment %d: %s: falling back", boot.ID, why)
	warn("systemd", syscall.Kill(1, systemdReboot))
	time.Sleep(v.patience)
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
