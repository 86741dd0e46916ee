package vm_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

func TestStateSurvivesTwoStagingsAndAPowerCut(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	release := func(version string, files ...vm.File) vm.Release {
		for _, path := range []string{"etc/untouched", "etc/edited", "etc/deleted", "var/lib/dpkg/note", "var/lib/app/" + version} {
			files = append(files, vm.File{Path: path, Data: version + "\n"})
		}
		return lab.Release(version, files...)
	}
	v1 := release("1.0.0")
	v3 := release("3.0.0", vm.File{Path: "etc/passwd", Data: lab.RootFile("etc/passwd").Data + "app:x:900:900::/:/bin/false\n"})
	persist := vm.File{Path: "osupgrade/config.d/50-persist.yaml", Data: "persist: [/opt/cni]\n"}
	n := lab.Install(v1, vm.Options{Layout: "snapshot", Etc: []vm.File{persist}})
	n.Boot()
	n.Run("echo first > /etc/edited; rm /etc/deleted; useradd -m -u 1500 me; echo cni > /opt/cni/f; echo home > /home/me/f")
	n.Upgrade(release("2.0.0"))
	id := n.Upgrade(v3)
	n.Run("echo second > /etc/late; chmod 600 /etc/late; ln -s late /etc/link; echo renamed > /etc/hostname; sync")
	n.PowerCut()

	bootInto(n, id)
	n.WantVersion(v3)
	n.WantOutput("cat /etc/untouched /etc/edited /etc/link; stat -c %a /etc/late; uname -n", "3.0.0\nfirst\nsecond\n600\nrenamed")
	n.WantExit(1, "test -e /etc/deleted")
	n.WantOutput("id -u me; id -u app", "1500\n900")
	n.WantOutput("cat /opt/cni/f /home/me/f /var/lib/dpkg/note; ls /var/lib/app", "cni\nhome\n3.0.0\n3.0.0")
	wantIn(t, n.Run("osupgrade status"), "edited")
}

// nodeWithRollbackTarget is up on deployment 2, with deployment 1 to go back to.
func nodeWithRollbackTarget(t *testing.T) (lab *vm.Lab, n *vm.Node, v1, v2 vm.Release) {
	t.Helper()
	// The network is the node's own setting here, so that losing /etc would lose it.
	network := vm.File{Path: "systemd/network/10-own.network", Data: "[Match]\nType=ether\n[Network]\nAddress=10.0.2.77/24\nGateway=10.0.2.2\n"}
	lab, n, v1 = goodNode(t, vm.Options{Etc: []vm.File{network}})
	v2 = lab.Release("2.0.0")
	bootInto(n, n.Upgrade(v2))
	n.WantVersion(v2)
	return lab, n, v1, v2
}

func wantReachable(t *testing.T, n *vm.Node, hostKey string) {
	t.Helper()
	n.Eventually("ip -br address | grep -q 10.0.2.77/")
	wantIn(t, n.Run("ssh-keyscan -T 120 -t ed25519 10.0.2.77"), hostKey)
}

func hostKey(n *vm.Node) string {
	return strings.Fields(n.Run("ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key"))[1]
}

func TestDataFull(t *testing.T) {
	lab, n, v1, v2 := nodeWithRollbackTarget(t)
	key := hostKey(n)
	const fill = "i=0; for size in 64M 1M 4K; do while i=$((i+1)); fallocate -l $size /var/fill$i; do :; done; done; sync"
	n.Run(fill)
	n.WantExit(1, "echo more > /var/more")
	rebootInto(n, 2)
	n.Run(strings.ReplaceAll(fill, "/fill", "/refill"))
	wantReachable(t, n, key)
	n.WantVersion(v2)

	wantIn(t, n.WantExit(1, "osupgrade upgrade "+lab.Release("3.0.0").Name).Stderr, "full")
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	wantReachable(t, n, key)
	n.WantVersion(v1)
	// Whether the merge found room depends on what the journal has freed.
	t.Log(n.Run("grep -x 1 /run/osupgrade/data/origins/deployment || osupgrade status --json | grep 'bring the shared directories'"))
}

func TestDataCorrupt(t *testing.T) {
	_, n, v1, v2 := nodeWithRollbackTarget(t)
	key := hostKey(n)
	// As cloud-init does it, long after early boot. No command of ours follows.
	const rescue = "/run/osupgrade/boot/records/rescue.json"
	n.Run("echo late > /etc/late; mkdir -p /root/.ssh; echo key > /root/.ssh/authorized_keys")
	n.Eventually(`grep -q '"home":"root"' ` + rescue + ".spare")
	n.PowerCut()
	destroyData(t, n)

	bootInto(n, 2)
	n.WantOutput("cat /etc/late /root/.ssh/authorized_keys", "late\nkey")
	wantReachable(t, n, key)
	n.WantVersion(v2)
	wantIn(t, n.Run("osupgrade status"), "data")
	n.WantExit(1, "osupgrade doctor")
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	wantReachable(t, n, key)
	n.WantVersion(v1)
}

func TestDataCorruptUnderATrialDoesNotBlameTheImage(t *testing.T) {
	lab, n, v1 := goodNode(t, vm.Options{})
	n.Upgrade(lab.Release("2.0.0"))
	destroyData(t, n)
	wantFallback(n, v1, 1, "node-fault")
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

func TestCloneAttached(t *testing.T) {
	lab, n, _ := goodNode(t, vm.Options{})
	v2 := lab.Release("2.0.0")
	clone := n.Disk + ".clone"
	vm.CopyDisk(t, clone, n.Disk)
	n.Config.Disks = append(n.Config.Disks, clone)
	n.Boot()
	wantIn(t, n.Run("osupgrade status"), "clone")
	wantIn(t, n.WantExit(1, "osupgrade upgrade "+v2.Name).Stderr, "clone of the booted disk")
	// The seventh field of a disk's statistics counts the sectors written.
	n.WantOutput("sync; for d in vda vdb; do set -- $(cat /sys/block/$d/stat); echo $7; done", "0\n0")
}

func TestAccountMadeAfterArmingCostsOneReboot(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	passwd := lab.RootFile("etc/passwd").Data
	v1, v2 := lab.Release("1.0.0"), lab.Release("2.0.0", vm.File{Path: "etc/passwd", Data: passwd + "app:x:900:900::/:/bin/false\n"})
	n := lab.Install(v1, vm.Options{})
	n.Upgrade(v2)
	testenv.Check(t, vm.Data.Mounted(t, n.Disk, func(data string) error {
		return os.WriteFile(data+"/deployments/1/etc/passwd", []byte(passwd+"mine:x:900:900::/:/bin/false\n"), 0o644)
	}))
	wantIn(t, wantFallback(n, v1, 1, "node-fault"), "[app]", "upgrade again")
	n.PowerCut()
	bootInto(n, n.Upgrade(v2))
	n.WantOutput("id -u mine; id -u app", "900\n799")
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
