package node_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func install(t *testing.T) *rig.Disk {
	d := rig.NewDisk(t)
	_, err := node.OpenDisk(d.Path, node.Options{}).Install(t.Context(), "oci:os-1.4", node.InstallOptions{Size: 2 << 30})
	testenv.Check(t, err)
	return d
}

// The calling program would not boot a node.
func TestADeploymentGetsOsupgradeAndNotTheCaller(t *testing.T) {
	d := install(t)
	if init := d.GRUBView().Entries[1].Init; init != standIn {
		t.Errorf("its init has %d bytes, and is not the osupgrade on PATH", len(init))
	}
	for _, binary := range []string{"/bin/sh", "missing"} {
		_, err := node.OpenDisk(d.Path, node.Options{Binary: binary}).Upgrade(t.Context(), "oci:os-1.5", node.UpgradeOptions{})
		if err == nil || !strings.Contains(err.Error(), binary+" cannot boot a node") {
			t.Errorf("with %s: %v", binary, err)
		}
	}
}

func TestACallOnADiskNeverReachesTheHost(t *testing.T) {
	ctx := t.Context()
	for _, path := range []string{install(t).Path, ""} {
		n := node.OpenDisk(path, node.Options{})
		_, upgradeErr := n.Upgrade(ctx, "oci:os-1.5", node.UpgradeOptions{Reboot: true})
		_, rollbackErr := n.Rollback(ctx, node.RollbackOptions{Reboot: true})
		_, cancelErr := n.CancelReboot(ctx)
		for _, err := range []error{upgradeErr, rollbackErr, cancelErr} {
			if !errors.Is(err, node.ErrSettings) || !strings.Contains(err.Error(), "is not running") {
				t.Errorf("the disk %q gave %v", path, err)
			}
		}
	}
	if _, err := node.OpenDisk("", node.Options{}).Status(ctx); node.Reason(err) != "not-a-disk" {
		t.Errorf("an empty path gave %v", err)
	}
	if cmdline, _ := os.ReadFile("/proc/cmdline"); !strings.Contains(string(cmdline), "osupgrade.deployment=") {
		if _, err := node.Open(node.Options{}).Status(ctx); node.Reason(err) != "not-a-node" {
			t.Errorf("this host gave %v", err)
		}
	}
}

func TestACancelledUpgradeArmsNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	n := node.OpenDisk(install(t).Path, node.Options{Progress: func(image.Progress) { cancel() }})
	if _, err := n.Upgrade(ctx, "oci:os-1.5", node.UpgradeOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if status, err := n.Status(t.Context()); err != nil || len(status.Deployments) != 1 {
		t.Errorf("the node has %+v: %v", status, err)
	}
}
