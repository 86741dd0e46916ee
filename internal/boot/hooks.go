package boot

import (
	"context"
	"errors"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/state"
)

// hooksName is the name under which this program runs the hooks of the stage in its argument.
const hooksName = "osupgrade-hooks"

// The unit has no timeout: osupgrade limits the hooks' time itself, and so can say which one hung.
const hooksUnit = `[Unit]
Description=Run osupgrade's %[1]s hooks
%[2]s
[Service]
Type=%[3]s
ExecStart=@` + self + " " + hooksName + ` %[1]s
KillMode=mixed
`

// Every ordinary service starts after basic.target, and after sysinit.target, which has the local filesystems.
const beforeServices = `DefaultDependencies=no
After=sysinit.target
Before=basic.target shutdown.target
Conflicts=shutdown.target
`

// installHooks writes a unit for each stage whose hooks are due. A degraded boot leaves them to a later one.
func (b *boot) installHooks(ctx context.Context, onTrial bool) error {
	if b.facts.Degraded != "" {
		return nil
	}
	stages, err := b.node.DueHooks(ctx)
	for _, stage := range stages {
		order, kind, target := beforeServices, "oneshot", "basic.target"
		switch {
		case stage == state.AfterConfirm:
			// A confirmation runs these itself. This is for a run that was cut short.
			order, kind, target = "After=multi-user.target\n", "simple", "multi-user.target"
		case stage == state.FirstBoot && onTrial:
			// An orderly reboot would let services start meanwhile, on data that the hook has left half changed.
			order += "FailureAction=reboot-force\n"
		}
		name := "osupgrade-" + string(stage) + "-hooks.service"
		err = errors.Join(err, b.root.addUnit(name, fmt.Sprintf(hooksUnit, stage, order, kind), target))
	}
	return err
}
