package node

import (
	"context"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/fleet/adoption"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// thenDrainAndReboot is thenReboot for a machine that may be a Kubernetes node. If the drain fails, it does not reboot.
func (n *Node) thenDrainAndReboot(ctx context.Context, o PlanOptions, r api.Result, err error) (api.Result, error) {
	if err != nil || !o.rebootsAfter(r) {
		return r, err
	}
	c, err := n.settings.Load("")
	if err != nil {
		return r, fmt.Errorf("%s, but the settings for the reboot cannot be read: %w; reboot by hand", r.Message, err)
	}
	r, err = adoption.Local().Drain(ctx, c, r)
	return o.thenReboot(ctx, r, err)
}

// drainedOnOldSystem names the Node that an adoption has drained, if the old system runs. That has no agent to end the drain.
func (n *Node) drainedOnOldSystem() string {
	if _, notBooted := deployment.Booted(); notBooted == nil || n.flow.Offline() {
		return ""
	}
	return adoption.Local().Drained()
}

func (n *Node) releaseAdoptionsDrain(ctx context.Context) (api.Result, error) {
	c, err := n.settings.Load("")
	if err != nil {
		return api.Result{}, err
	}
	name, err := adoption.Local().Release(ctx, c)
	if err != nil {
		return api.Result{}, err
	}
	return api.Result{Outcome: api.Released, Reason: string(reason.Released), Message: "Node " + name + " is back in service"}, nil
}

// undoAndUncordon ends an adoption's drain too, since the undo deletes the record of it.
func (n *Node) undoAndUncordon(ctx context.Context, o PlanOptions) (api.Result, error) {
	machine := adoption.Local()
	name := machine.Drained()
	r, err := n.flow.Undo(ctx, o.consent())
	if err != nil || name == "" || o.DryRun || n.flow.Offline() {
		return r, err
	}
	if c, err := n.settings.Load(""); err != nil {
		logrus.Warnf("the Node %s is still cordoned: %v; run `kubectl uncordon %[1]s`", name, err)
	} else if err := machine.Uncordon(ctx, c, name); err != nil {
		logrus.Warn(err)
	}
	return r, nil
}
