package main

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/health"
	"github.com/osupgrade/osupgrade/internal/node"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// rebootInto arms the result's deployment if it is only staged, and reboots
// unless it is the one that runs.
func (a *app) rebootInto(ctx context.Context, r node.Result) (node.Result, error) {
	if r.Outcome == node.Staged {
		armed, err := a.node().Arm(ctx, r.Deployment, node.Explicit)
		if err != nil {
			return r, err
		}
		armed.Bytes, r = r.Bytes, armed
	}
	status, err := a.node().Peek(ctx)
	if err != nil || *status.Booted == status.Next {
		return r, err
	}
	return r, reboot.Now(ctx)
}

// extraChecks are the health checks that the reboot coordinator adds.
func (a *app) extraChecks() []health.Check { return nil }
