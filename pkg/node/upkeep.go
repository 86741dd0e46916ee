package node

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Status shows the deployments, and what a reboot would start. It can run at the same time as another call.
func (n *Node) Status(ctx context.Context) (api.Status, error) {
	status, err := n.flow.Status(ctx)
	if name := n.drainedOnOldSystem(); name != "" {
		status.Faults = append(status.Faults, "adopt has drained the Kubernetes Node "+name+": to put it back into service on this system, run osupgrade repair --release")
	}
	return status, err
}

// History lists the node's last events, the oldest first.
func (n *Node) History(ctx context.Context) ([]api.Event, error) { return n.flow.History(ctx) }

// Doctor says whether the node can upgrade and fall back, with a remedy for each fault.
func (n *Node) Doctor(ctx context.Context) ([]api.Finding, error) { return n.flow.Doctor(ctx) }

// Verify compares a deployment with its index. An id of zero verifies all deployments.
func (n *Node) Verify(ctx context.Context, deployment int) ([]api.Verdict, error) {
	return n.flow.Verify(ctx, deployment)
}

// Prune removes failed and damaged deployments, and good ones beyond keep. A keep of zero means the configured
// number.
func (n *Node) Prune(ctx context.Context, keep int) (api.Result, error) {
	return n.flow.Prune(ctx, keep)
}

// DropEtc deletes an /etc that Status lists as set aside.
func (n *Node) DropEtc(ctx context.Context, name string) (api.Result, error) {
	return n.flow.DropEtc(ctx, name)
}

// RepairOptions list what Repair does in addition to repairing the boot order, the records and GRUB.
type RepairOptions struct {
	// Boot, unless zero, is the deployment to boot next: a good one as the default, any other as a trial.
	Boot int
	// Bootloader reinstalls GRUB from this host's packages.
	Bootloader bool
	// CheckData lets e2fsck repair the data partition. FormatData destroys /var and /home.
	CheckData, FormatData bool
	// UseEtc names an /etc that was set aside, and makes it the node's /etc again.
	UseEtc string
	// AllowLoss lets CheckData delete or truncate damaged files. Without it, Repair lists them and stops.
	AllowLoss bool
}

// Repair rebuilds what is damaged from what is on the disk.
func (n *Node) Repair(ctx context.Context, o RepairOptions) (api.Result, error) {
	return n.flow.Repair(ctx, flow.Repairs(o))
}
