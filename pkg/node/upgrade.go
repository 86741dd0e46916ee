package node

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// UpgradeOptions change what Upgrade does, as the command's flags of the same names do.
type UpgradeOptions struct {
	// StageOnly writes and verifies the image, and does not arm it.
	StageOnly bool
	// DryRun fills in the result's Preview, and changes nothing.
	DryRun bool
	// Reboot calls Node.Reboot afterwards. The image is then armed only once the node has its turn.
	Reboot bool
	// AllowDowngrade accepts an older version.
	AllowDowngrade bool
	// Retry gives an image that failed here another trial.
	Retry bool
	// Reinstall writes a fresh copy even if the image is the current one. With no image named, it takes the current
	// one.
	Reinstall bool
}

// Upgrade stages an image, and arms it for a trial at the next boot. Naming an image pauses the agent's tracking.
// An empty name means the tracked image, and resumes tracking.
func (n *Node) Upgrade(ctx context.Context, image string, o UpgradeOptions) (api.Result, error) {
	if err := n.mayReboot(o.Reboot); err != nil {
		return api.Result{}, err
	}
	request := flow.Request{
		Trigger: flow.Explicit, Image: image, StageOnly: o.StageOnly || o.Reboot, DryRun: o.DryRun,
		AllowDowngrade: o.AllowDowngrade, Retry: o.Retry, Reinstall: o.Reinstall,
	}
	if image == "" {
		request.Trigger = flow.Tracked
	}
	r, err := n.flow.Upgrade(ctx, request)
	if err != nil || !o.Reboot || r.Outcome == api.Unchanged || r.Outcome == api.DryRun {
		return r, err
	}
	return n.rebootInto(ctx, r)
}

// ConfirmOptions change what Confirm does.
type ConfirmOptions struct {
	// Wait retries the checks until health.timeout, and then falls back and reboots.
	Wait bool
}

// Confirm runs the health checks, and marks the booted trial good. A trial does this by itself. Offline no check
// can run, so Confirm just marks the armed trial good.
func (n *Node) Confirm(ctx context.Context, o ConfirmOptions) (api.Result, error) {
	r, err := n.flow.Confirm(ctx, o.Wait)
	if errors.Is(err, flow.ErrFellBack) {
		// If this reboot is refused, the trial's guard reboots at its deadline.
		err = errors.Join(err, agent.LocalFallback(n.flow.Host.Guard).Run(ctx))
	}
	return r, err
}

// RollbackOptions change what Rollback does.
type RollbackOptions struct {
	// To is a good deployment to go to, in place of the previous one.
	To int
	// Reboot calls Node.Reboot afterwards.
	Reboot bool
}

// Rollback goes back to the previous system, or cancels a pending upgrade.
func (n *Node) Rollback(ctx context.Context, o RollbackOptions) (api.Result, error) {
	if err := n.mayReboot(o.Reboot); err != nil {
		return api.Result{}, err
	}
	r, err := n.flow.Rollback(ctx, o.To)
	if err != nil || !o.Reboot {
		return r, err
	}
	return n.rebootInto(ctx, r)
}
