package boot

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
)

// resetName is the name under which this program judges a reset.
const resetName = "osupgrade-reset"

// It is ordered as osupgrade-confirm.service is, and for the same reasons.
const resetUnit = `[Unit]
Description=Keep the fresh state of osupgrade reset, or go back to the old one
Before=boot-complete.target

[Service]
Type=simple
ExecStart=@` + self + " " + resetName + `
Restart=on-failure
RestartSec=5
`

// chooseState begins, resumes or undoes a reset. A boot on fresh state is guarded as a trial is.
func (b *boot) chooseState(ctx context.Context) error {
	fresh, err := b.node.ChooseState(ctx, b.data, string(b.root))
	if err != nil {
		return err
	}
	if fresh {
		logrus.Warn("this boot has fresh state; the old one is deleted once the system is healthy")
		warn("guard the reset", b.startGuard())
		b.setDeadline(config.Default())
	}
	if unfinished, _ := reset.On(b.data).OldIsGivenUp(); fresh || unfinished {
		warn("install the unit that judges the reset", b.root.addUnit(resetName+".service", resetUnit, "basic.target"))
	}
	return nil
}

func judgeReset(ctx context.Context, node *flow.Node) error {
	err := node.JudgeReset(ctx)
	if errors.Is(err, flow.ErrResetGivenUp) {
		logrus.Error(err)
		// If this hangs, the guard reboots.
		return askSystemdToReboot()
	}
	return err
}
