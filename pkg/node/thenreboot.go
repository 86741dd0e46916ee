package node

import (
	"context"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func (o PlanOptions) rebootsAfter(r api.Result) bool {
	return o.Reboot && r.Outcome != api.DryRun && r.Outcome != api.Unchanged
}

// thenReboot reboots if that was asked for and the call has changed the machine.
func (o PlanOptions) thenReboot(ctx context.Context, r api.Result, err error) (api.Result, error) {
	if err != nil || !o.rebootsAfter(r) {
		return r, err
	}
	if _, notBooted := deployment.Booted(); notBooted == nil {
		err = reboot.Now(ctx)
	} else {
		// Use the reboot command, because the old system may not run systemd.
		_, err = tool.Reboot.Run(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return r, fmt.Errorf("%s, but the reboot failed: %w; reboot by hand", r.Message, err)
	}
	r.Message += "; rebooting"
	return r, nil
}
