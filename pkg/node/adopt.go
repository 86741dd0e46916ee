package node

import (
	"context"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// PlanOptions hold for Adopt, UndoAdoption, FinishAdoption and Reset.
type PlanOptions struct {
	// DryRun fills in the result's Plan, and changes nothing.
	DryRun bool
	// Approve, if set, sees the plan before anything is changed, and stops the call with its error.
	Approve func(api.Plan) error
	// Reboot follows with a reboot, at once.
	Reboot bool
}

func (o PlanOptions) consent() flow.Consent {
	return flow.Consent{DryRun: o.DryRun, Approve: o.Approve}
}

// AdoptOptions change what Adopt does.
type AdoptOptions struct {
	PlanOptions
	// Share lists directories that the node uses in place, and Carry paths that it gets a copy of.
	Share, Carry []string
	// Retry gives an image that failed here another trial.
	Retry bool
}

// Adopt makes a node of the running system, which osupgrade did not boot. The image is armed for
// a trial, with the old system to fall back to. If the image could not come up here, nothing is
// written, and the result has the Plan with every obstacle beside the error.
func (n *Node) Adopt(ctx context.Context, image string, o AdoptOptions) (api.Result, error) {
	if n.disk != "" {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "a machine is adopted while it runs, and a disk cannot be")
	}
	c, err := n.settings.Load("")
	if err != nil {
		return api.Result{}, err
	}
	r, err := n.flow.Adopt(ctx, flow.Adoption{Image: image, Config: c, Options: adopted.Options{Share: o.Share, Carry: o.Carry}, Consent: o.consent(), Retry: o.Retry})
	return o.thenReboot(ctx, r, err)
}

// UndoAdoption gives an adopted machine back to its old system, from either system or from its disk.
// It deletes the deployments, and the node's own /etc and /var.
func (n *Node) UndoAdoption(ctx context.Context, o PlanOptions) (api.Result, error) {
	if err := n.mayReboot(o.Reboot); err != nil {
		return api.Result{}, err
	}
	r, err := n.flow.Undo(ctx, o.consent())
	return o.thenReboot(ctx, r, err)
}

// FinishAdoption gives the old system up for good, once the node has two good deployments. It
// deletes the files that are as the old system's packages brought them, and no others.
func (n *Node) FinishAdoption(ctx context.Context, o PlanOptions) (api.Result, error) {
	r, err := n.flow.Finish(ctx, o.consent())
	return o.thenReboot(ctx, r, err)
}

// thenReboot reboots only a machine that the call has changed.
func (o PlanOptions) thenReboot(ctx context.Context, r api.Result, err error) (api.Result, error) {
	if err != nil || !o.Reboot || r.Outcome == api.DryRun || r.Outcome == api.Unchanged {
		return r, err
	}
	if _, notBooted := deployment.Booted(); notBooted == nil {
		err = reboot.Now(ctx)
	} else {
		// The old system may have any init.
		_, err = tool.Reboot.Run(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return r, fmt.Errorf("%s, but the reboot failed: %w; reboot by hand", r.Message, err)
	}
	r.Message += "; rebooting"
	return r, nil
}
