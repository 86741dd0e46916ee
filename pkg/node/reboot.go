package node

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// RebootOptions change what Reboot does.
type RebootOptions struct {
	// Now skips the window, the lock and the drain.
	Now bool
	// Wait blocks until the reboot, however long that takes.
	Wait bool
}

// Reboot reboots the running system in its turn: it waits for the window and the lock, drains, and arms what is
// staged. If it has to wait for anything but the drain, it returns ErrLater, and the agent completes the reboot.
func (n *Node) Reboot(ctx context.Context, o RebootOptions) (api.Result, error) {
	if o.Now {
		// Skip the configuration, so that an invalid one cannot stop this.
		return n.withAgent(ctx, func(string) (config.Config, error) { return config.Default(), nil }, (*agent.Agent).RebootNow)
	}
	return n.withAgent(ctx, n.settings.Load, func(a *agent.Agent, ctx context.Context) (_ api.Result, err error) {
		request := agent.Request{Wait: o.Wait}
		if n.settings.ConfigFile != "" {
			if request.ConfigFile, err = filepath.Abs(n.settings.ConfigFile); err != nil {
				return api.Result{}, err
			}
		}
		return a.Reboot(ctx, request)
	})
}

// CancelReboot withdraws a Reboot that is still waiting.
func (n *Node) CancelReboot(ctx context.Context) (api.Result, error) {
	return n.withAgent(ctx, n.settings.Load, (*agent.Agent).Cancel)
}

// ReleaseTurn releases the turn to reboot that the node kept after a fallback. On the old system of an adopted
// machine it uncordons the Node that Adopt has drained.
func (n *Node) ReleaseTurn(ctx context.Context) (api.Result, error) {
	if n.drainedOnOldSystem() != "" {
		return n.releaseAdoptionsDrain(ctx)
	}
	return n.withAgent(ctx, n.settings.Load, (*agent.Agent).Release)
}

// mayReboot refuses to reboot for an offline disk, because that would reboot the host.
func (n *Node) mayReboot(asked bool) error {
	if asked && n.flow.Offline() {
		return fault.Usage.Errorf(reason.Usage, "the disk %q is not running, and cannot be rebooted", n.disk)
	}
	return nil
}

// withAgent runs a call with an agent for the running system.
func (n *Node) withAgent(ctx context.Context, load func(string) (config.Config, error), do func(*agent.Agent, context.Context) (api.Result, error)) (api.Result, error) {
	if err := n.mayReboot(true); err != nil {
		return api.Result{}, err
	}
	a, err := agent.Local(&n.flow)
	if err != nil {
		return api.Result{}, err
	}
	c, err := load("")
	if err != nil {
		return api.Result{}, err
	}
	c.ApplyProxy()
	a.Configure(c)
	return do(a, ctx)
}

// rebootInto reboots after a command, unless the next boot would start the system that is already running.
func (n *Node) rebootInto(ctx context.Context, r api.Result) (api.Result, error) {
	status, err := n.flow.RecordedStatus(ctx)
	if err != nil || r.Outcome != api.Staged && *status.Booted == status.Next {
		return r, err
	}
	if _, err := n.settings.Load(""); err != nil {
		return r, fmt.Errorf("%s, but the reboot cannot be coordinated: %w; correct that, and run osupgrade reboot", r.Message, err)
	}
	if _, err := n.Reboot(ctx, RebootOptions{}); err != nil {
		logrus.Info(r.Message)
		return r, err
	}
	if r.Outcome == api.Staged {
		r.Outcome, r.Reason, r.Message = api.Armed, string(reason.Armed), fmt.Sprintf("%s (deployment %d) is armed", r.Version, r.Deployment)
	}
	r.Message += "; rebooting"
	return r, nil
}
