package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/machine/health"
)

func (a *app) rebootCommand() *cobra.Command {
	var now, wait, cancel bool
	cmd := &cobra.Command{
		Use:   "reboot",
		Short: "Reboot in turn: wait for the window and the lock, drain, and arm what is staged",
		Long: `Reboot in turn: wait for the window and the lock, drain, and arm what is staged.

If it has to wait for anything but the drain it exits 4, and the agent goes on
from there.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case now:
				return a.report(a.rebootNow(cmd.Context()))
			case cancel:
				return a.report(a.withAgent(cmd.Context(), (*agent.Agent).Cancel))
			}
			return a.report(a.rebootInTurn(cmd.Context(), wait))
		},
	}
	cmd.Flags().BoolVar(&now, "now", false, "skip the window, the lock and the drain")
	cmd.Flags().BoolVar(&wait, "wait", false, "stay until the reboot, however long that takes")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "withdraw a reboot that is still waiting")
	cmd.MarkFlagsMutuallyExclusive("now", "wait", "cancel")
	return cmd
}

// withAgent lets a command take the agent's steps.
func (a *app) withAgent(ctx context.Context, do func(*agent.Agent, context.Context) (flow.Result, error)) (flow.Result, error) {
	local, err := agent.Local(a.node())
	if err != nil {
		return flow.Result{}, err
	}
	c, err := a.config("")
	if err != nil {
		return flow.Result{}, err
	}
	c.ApplyProxy()
	local.Configure(c)
	return do(local, ctx)
}

func (a *app) rebootInTurn(ctx context.Context, wait bool) (_ flow.Result, err error) {
	request := agent.Request{Wait: wait}
	if a.configFile != "" {
		if request.ConfigFile, err = filepath.Abs(a.configFile); err != nil {
			return flow.Result{}, err
		}
	}
	return a.withAgent(ctx, func(local *agent.Agent, ctx context.Context) (flow.Result, error) { return local.Reboot(ctx, request) })
}

// rebootNow needs no configuration, so a bad one does not stop it.
func (a *app) rebootNow(ctx context.Context) (flow.Result, error) {
	local, err := agent.Local(a.node())
	if err != nil {
		return flow.Result{}, err
	}
	local.Configure(config.Default())
	return local.RebootNow(ctx)
}

// rebootInto is --reboot: it follows a result up with a reboot, unless that
// would start what runs already.
func (a *app) rebootInto(ctx context.Context, r flow.Result) (flow.Result, error) {
	status, err := a.node().Peek(ctx)
	if err != nil || r.Outcome != flow.Staged && *status.Booted == status.Next {
		return r, err
	}
	if _, err := a.config(""); err != nil {
		return r, fmt.Errorf("%s, but the reboot cannot be coordinated: %w; mend that, or run osupgrade reboot --now", r.Message, err)
	}
	if _, err := a.rebootInTurn(ctx, false); err != nil {
		logrus.Info(r.Message)
		return r, err
	}
	if r.Outcome == flow.Staged {
		r.Outcome, r.Reason, r.Message = flow.Armed, "armed", fmt.Sprintf("%s (deployment %d) is armed", r.Version, r.Deployment)
	}
	r.Message += "; rebooting"
	return r, nil
}

// extraChecks are the health checks that the reboot coordinator adds. Each round
// reads the configuration, so that one mended during the trial skips none.
func (a *app) extraChecks() []health.Check {
	return []health.Check{{Name: "kubernetes-node", Run: func(ctx context.Context) error {
		c, err := a.config("")
		if err != nil {
			return err
		}
		for _, check := range agent.Checks(c) {
			if err := check.Run(ctx); err != nil {
				return err
			}
		}
		return nil
	}}}
}
