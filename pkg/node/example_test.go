package node_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// On the running system, use node.Open in place of node.OpenDisk.
func Example() {
	ctx := context.Background()
	n := node.OpenDisk("node.img", node.Options{})
	if _, err := n.Install(ctx, "oci:os-1.4", node.InstallOptions{Size: 2 << 30}); err != nil {
		log.Fatal(err)
	}
	if _, err := n.Upgrade(ctx, "oci:os-1.5", node.UpgradeOptions{}); err != nil {
		log.Fatal(err)
	}
	status, err := n.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range status.Deployments {
		fmt.Println(d.Version, d.State, d.ID == status.Next)
	}
	// Output:
	// 1.5 trial true
	// 1.4 good false
}

func ExampleReason() {
	n := node.OpenDisk("refused.img", node.Options{})
	_, err := n.Install(context.Background(), "oci:installer", node.InstallOptions{})
	fmt.Println(errors.Is(err, node.ErrRefused), node.Reason(err))
	// Output: true iso-image
}

func ExampleNode_Rollback() {
	ctx := context.Background()
	n := node.OpenDisk("rollback.img", node.Options{})
	show := func(r api.Result, err error) {
		if err != nil {
			fmt.Println(node.Reason(err))
		} else {
			fmt.Println(r.Outcome, r.Version)
		}
	}
	show(n.Install(ctx, "oci:os-1.4", node.InstallOptions{Size: 2 << 30, Layout: api.Snapshots}))
	show(n.Upgrade(ctx, "oci:os-1.5", node.UpgradeOptions{}))
	show(n.Confirm(ctx, node.ConfirmOptions{}))
	show(n.Rollback(ctx, node.RollbackOptions{}))
	show(n.Upgrade(ctx, "oci:os-1.5", node.UpgradeOptions{}))
	// Output:
	// installed 1.4
	// armed 1.5
	// confirmed 1.5
	// rolled-back 1.4
	// failed-before
}

func ExampleOptions_progress() {
	var last image.Progress
	n := node.OpenDisk("progress.img", node.Options{Progress: func(p image.Progress) { last = p }})
	if _, err := n.Install(context.Background(), "oci:os-1.4", node.InstallOptions{Size: 2 << 30}); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d%% of %d layers\n", 100*last.Done/last.Total, last.Layers)
	// Output: 100% of 2 layers
}
