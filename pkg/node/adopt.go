package node

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// PlanOptions apply to Adopt, AmendAdoption, UndoAdoption, FinishAdoption and Reset.
type PlanOptions struct {
	// DryRun fills in the result's Plan, and changes nothing.
	DryRun bool
	// Approve, if set, is called with the plan before anything is changed. If it returns an error, the call stops with
	// it.
	Approve func(api.Plan) error
	// Reboot reboots immediately afterwards.
	Reboot bool
}

func (o PlanOptions) consent() flow.Consent {
	return flow.Consent{DryRun: o.DryRun, Approve: o.Approve}
}

// AdoptOptions change what Adopt does.
type AdoptOptions struct {
	PlanOptions
	// Share lists directories of the old system that the node uses in place. Carry lists paths that are copied to the
	// node: those in /etc at once, and the others at the next boot.
	Share, Carry []string
	// Leave lists paths and units of the old system that the node is to do without.
	Leave []string
	// Retry gives an image that failed here another trial.
	Retry bool
}

func (o AdoptOptions) choices() adopted.Options {
	return adopted.Options{Share: o.Share, Carry: o.Carry, Leave: o.Leave}
}

// Adopt turns the running system, which osupgrade did not boot, into a node. It arms the image for a trial, with
// the old system as the fallback. If the image could not work on this machine, Adopt writes nothing, and returns
// an error together with a result whose Plan lists every obstacle.
func (n *Node) Adopt(ctx context.Context, image string, o AdoptOptions) (api.Result, error) {
	if n.disk != "" {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "only a running machine can be adopted, not a disk")
	}
	c, err := n.settings.Load("")
	if err != nil {
		return api.Result{}, err
	}
	r, err := n.flow.Adopt(ctx, flow.Adoption{Image: image, Config: c, Options: o.choices(), Consent: o.consent(), Retry: o.Retry})
	return n.thenDrainAndReboot(ctx, o.PlanOptions, r, err)
}

// AmendAdoption shares or carries more paths of the old system, on a running node that is adopted already. They take
// effect at the next boot.
func (n *Node) AmendAdoption(ctx context.Context, o AdoptOptions) (api.Result, error) {
	if len(o.Leave) > 0 || o.Retry {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "--leave and --retry need an image: without one, only --share and --carry work")
	}
	r, err := n.flow.Amend(ctx, o.choices(), o.consent())
	return n.thenDrainAndReboot(ctx, o.PlanOptions, r, err)
}

// UndoAdoption returns an adopted machine to its old system. It works from either system, or offline on the disk.
// It deletes the deployments, and the node's own /etc and /var.
func (n *Node) UndoAdoption(ctx context.Context, o PlanOptions) (api.Result, error) {
	if err := n.mayReboot(o.Reboot); err != nil {
		return api.Result{}, err
	}
	r, err := n.undoAndUncordon(ctx, o)
	return o.thenReboot(ctx, r, err)
}

// FinishAdoption removes the old system permanently, once the node has two good deployments. It deletes the
// unmodified files of the old system's packages, and keeps the owner's files.
func (n *Node) FinishAdoption(ctx context.Context, o PlanOptions) (api.Result, error) {
	r, err := n.flow.Finish(ctx, o.consent())
	return n.thenDrainAndReboot(ctx, o, r, err)
}
