package boot

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	// The confirm unit has this long past the deadline to give a better reason.
	guardGrace = 30 * time.Second
	// How long an orderly reboot may take: when a check failed, and when the boot hung.
	orderlyReboot, hungReboot = 3 * time.Minute, 20 * time.Second
)

// emergencyName is the name under which this program ends a trial that has dropped into emergency mode.
const emergencyName = "osupgrade-emergency"

// Emergency mode waits for a person for ever. Somebody who asks for it in GRUB may stay until the deadline.
const emergencyUnit = `[Unit]
Description=End the osupgrade trial, since the boot has failed
DefaultDependencies=no
ConditionKernelCommandLine=!emergency
ConditionKernelCommandLine=!-b
ConditionKernelCommandLine=!systemd.unit=emergency.target

[Service]
ExecStart=@` + self + " " + emergencyName + "\n"

func (b *boot) startGuard() error {
	pid, toGuard, err := b.kernel.StartGuard()
	if err != nil {
		return fmt.Errorf("start the trial's guard: %w", err)
	}
	b.facts.Guard, b.toGuard = pid, toGuard
	warn("install the unit that ends emergency mode", b.root.addUnit(emergencyName+".service", emergencyUnit, "emergency.target"))
	return nil
}

// Guard ends a boot that hangs: a trial's, or one on the fresh state of a reset. Its process is
// no unit, so it works in emergency mode, and when systemd itself hangs.
type Guard struct {
	Node *flow.Node
	Boot deployment.Boot
	// Reboot asks for an orderly reboot, and forces one after that time.
	Reboot func(patience time.Duration)
}

// Watch falls back once the last deadline that it has read is past. Each is a line with an uptime
// in seconds. A confirmation kills the process.
//
// It touches no file until then. Under SELinux it stays in the kernel's domain, which
// a policy may allow little more than a reboot.
func (g Guard) Watch(ctx context.Context, deadlines io.Reader) {
	late := time.NewTimer(config.Default().Health.Timeout + guardGrace)
	go func() {
		var facts live.Facts
		for {
			if _, err := fmt.Fscanln(deadlines, &facts.Deadline); err != nil {
				return
			}
			late.Reset(facts.Left() + guardGrace)
		}
	}()
	<-late.C
	g.FallBack(ctx, "the boot had not finished at health.timeout")
}

// FallBack records the failure and reboots, unless the boot has been judged already. If the
// failure cannot be recorded, the trial or the reset still ends when its tries are used up.
func (g Guard) FallBack(ctx context.Context, why string) {
	if g.Boot.Trial && g.decided(ctx) {
		return
	}
	recorded := make(chan verdict, 1)
	go func() { recorded <- g.giveUp(ctx, state.Failure{Reason: state.NoBoot, Message: why}) }()
	v := verdict{patience: hungReboot}
	select {
	case v = <-recorded:
	case <-time.After(time.Minute): // whatever hung the boot may hang the write, too
	}
	if !v.stay {
		logrus.Errorf("deployment %d: %s: falling back", g.Boot.ID, why)
		g.Reboot(v.patience)
	}
}

// verdict says that the node stays up, or else how long its orderly reboot may take.
type verdict struct {
	stay     bool
	patience time.Duration
}

// giveUp records the end of a trial or of a reset.
func (g Guard) giveUp(ctx context.Context, failure state.Failure) verdict {
	// Any other boot that has a guard is on the fresh state of a reset.
	if !g.Boot.Trial {
		mustLeave, err := g.Node.FailReset(ctx, failure)
		warn("record the reset's failure", err)
		return verdict{stay: !mustLeave && err == nil, patience: hungReboot}
	}
	failedNow, err := g.Node.FailTrial(ctx, failure)
	warn("record the trial's failure", err)
	if failedNow || err != nil {
		return verdict{stay: g.decided(ctx), patience: hungReboot}
	}
	// A health check has failed the trial, and its reboot is under way.
	return verdict{stay: g.decided(ctx), patience: orderlyReboot}
}

// decided reports whether the trial was confirmed, or was rolled back by somebody who will reboot when it suits them.
func (g Guard) decided(ctx context.Context) bool {
	status, _ := g.Node.RecordedStatus(ctx)
	d := status.Find(g.Boot.ID)
	return d != nil && (d.State == state.Good || d.Reason == state.RolledBack)
}
