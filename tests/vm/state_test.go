package vm_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// tests/container has the rest of both stories: what the commands say, and the rollback.
func TestDataCorrupt(t *testing.T) {
	stayReachable(t, func(n *vm.Node) {
		// The agent has refreshed the rescue copy by the time that it stops.
		n.Run("mkdir -p /root/.ssh; echo key > /root/.ssh/authorized_keys; systemctl stop osupgrade; sync")
		n.PowerCut()
		destroyData(t, n)
		bootInto(n, 1)
		n.WantOutput("cat /root/.ssh/authorized_keys", "key")
		wantIn(t, n.Run("osupgrade status"), "DEGRADED", "corrupt")
	})
}

func TestDataFull(t *testing.T) {
	stayReachable(t, func(n *vm.Node) {
		const fill = "i=0; for size in 64M 1M 4K; do while i=$((i+1)); fallocate -l $size /var/fill$i; do :; done; done; sync"
		n.Run(fill)
		n.WantExit(1, "echo more > /var/more")
		rebootInto(n, 1)
		n.Run(strings.ReplaceAll(fill, "/fill", "/refill"))
	})
}

// stayReachable boots a node, lets damage reboot it, and finds it at its address with its host key.
func stayReachable(t *testing.T, damage func(*vm.Node)) {
	t.Helper()
	// The network is the node's own setting here, so that losing /etc would lose it.
	network := vm.File{Path: "systemd/network/10-own.network", Data: "[Match]\nType=ether\n[Network]\nAddress=10.0.2.77/24\nGateway=10.0.2.2\n"}
	_, n, v1 := goodNode(t, vm.Options{Etc: []vm.File{network}})
	n.Boot()
	key := strings.Fields(n.Run("ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key"))[1]
	damage(n)
	n.Eventually("ip -br address | grep -q 10.0.2.77/")
	wantIn(t, n.Run("ssh-keyscan -T 120 -t ed25519 10.0.2.77"), key)
	n.WantVersion(v1)
}

// destroyData reaches the spare superblocks too, from which e2fsck could mend it.
func destroyData(t *testing.T, n *vm.Node) {
	t.Helper()
	const group = 128 << 20
	_, size := vm.Data.Extent(t, n.Disk)
	for at := int64(0); at+4<<20 < size; at += group {
		vm.Data.Overwrite(t, n.Disk, at, testimage.Noise(6, 4<<20))
	}
}

// osupgrade has mounts of its own for each of these places, which systemd would take for the disks.
func TestDisksAreMountedWhereTheyAreAskedFor(t *testing.T) {
	const srv = "[Mount]\nWhat=LABEL=by-unit\nWhere=/srv\n"
	lab, n, _ := goodNode(t, vm.Options{
		Machine: qemu.Config{Disks: []string{emptyDisk(t, "by-unit"), emptyDisk(t, "by-fstab"), emptyDisk(t, "by-image")}},
		Etc: []vm.File{
			{Path: "fstab", Data: "LABEL=by-fstab /tmp ext4 defaults 0 0\n"},
			{Path: "systemd/system/srv.mount", Data: srv},
			{Path: "systemd/system/local-fs.target.wants/srv.mount", Link: "/etc/systemd/system/srv.mount"},
		},
	})
	v2 := lab.Release("2.0.0", vm.Unit("mnt.mount", "local-fs.target", "[Mount]\nWhat=LABEL=by-image\nWhere=/mnt\n")...)
	n.Upgrade(v2)
	bootInto(n, 2)
	n.WantVersion(v2)
	n.WantOutput("for dir in /srv /tmp /mnt; do findmnt -no LABEL $dir; done | xargs", "by-unit by-fstab by-image")
}
