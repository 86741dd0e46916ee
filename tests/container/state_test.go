package container_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/container"
)

var withApp = file{Path: "etc/passwd", Data: container.Passwd + "app:x:900:900::/:/bin/false\n"}

func TestStateSurvivesTwoStagingsAndAPowerCut(t *testing.T) {
	lab := newLab(t)
	release := func(version string, files ...file) container.Release {
		for _, path := range []string{"etc/untouched", "etc/edited", "etc/deleted", "var/lib/dpkg/note", "var/lib/app/" + version} {
			files = append(files, file{Path: path, Data: version + "\n"})
		}
		return lab.Release(version, files...)
	}
	v3 := release("3", withApp)
	persist := file{Path: "osupgrade/config.d/50-persist.yaml", Data: "persist: [/opt/cni]\n"}
	n := lab.Install(release("1"), container.Options{Layout: "snapshot", Etc: []file{persist}})
	n.Boot(1)
	n.Run("set -e; echo first > /etc/edited; rm /etc/deleted; useradd -m -u 1500 me; echo cni > /opt/cni/f; echo home > /home/me/f")
	n.Upgrade(release("2"))
	id := n.Upgrade(v3)
	n.Run("echo second > /etc/late; chmod 600 /etc/late; ln -s late /etc/link; echo renamed > /etc/hostname")

	n.Boot(id)
	n.WantVersion(v3)
	n.WantOutput("cat /etc/untouched /etc/edited /etc/link; stat -c %a /etc/late; uname -n", "3\nfirst\nsecond\n600\nrenamed")
	n.WantExit(1, "test -e /etc/deleted")
	n.WantOutput("id -u me; id -u app", "1500\n900")
	n.WantOutput("cat /opt/cni/f /home/me/f /var/lib/dpkg/note; ls /var/lib/app", "cni\nhome\n3\n3")
	n.Run("osupgrade status", "edited")
}

// nodeWithRollbackTarget is up on deployment 2, with deployment 1 to go back to.
func nodeWithRollbackTarget(t *testing.T) (lab *container.Lab, n *container.Node, v1, v2 container.Release) {
	t.Helper()
	lab, n, v1 = goodNode(t, container.Options{Etc: []file{
		{Path: "systemd/network/10-own.network", Data: "address\n"}, {Path: "ssh/ssh_host_ed25519_key", Data: "host key\n", Mode: 0o600},
	}})
	v2 = lab.Release("2")
	n.Boot(n.Upgrade(v2))
	n.WantVersion(v2)
	return lab, n, v1, v2
}

// wantWayIn checks what a node needs to be reachable. A story in tests/vm shows that this is enough.
func wantWayIn(n *container.Node) {
	n.WantOutput("cat /etc/systemd/network/10-own.network /etc/ssh/ssh_host_ed25519_key; stat -c %a /etc/ssh/ssh_host_ed25519_key", "address\nhost key\n600")
}

func TestDataFull(t *testing.T) {
	lab, n, v1, v2 := nodeWithRollbackTarget(t)
	const fill = "i=0; for size in 64M 1M 4K; do while i=$((i+1)); fallocate -l $size /var/fill$i; do :; done; done"
	n.Run(fill)
	n.WantExit(1, "echo more > /var/more")
	n.Boot(2)
	n.Run(strings.ReplaceAll(fill, "/fill", "/refill"))
	wantWayIn(n)
	n.WantVersion(v2)

	n.WantExit(1, "osupgrade upgrade "+lab.Release("3").Name, "full")
	n.Run("osupgrade rollback")
	n.Boot(1)
	wantWayIn(n)
	n.WantVersion(v1)
	// Either the merge has found room, or status says that it has not.
	n.Run("grep -x 1 /run/osupgrade/data/origins/deployment || osupgrade status --json | grep 'bring the shared directories'")
	n.Run("test -e /var/fill1")
}

func TestDataCorrupt(t *testing.T) {
	_, n, v1, v2 := nodeWithRollbackTarget(t)
	// As cloud-init does it, long after early boot. No command of ours follows.
	n.Send("exec osupgrade agent")
	n.Run("echo late > /etc/late; mkdir -p /root/.ssh; echo key > /root/.ssh/authorized_keys")
	n.Eventually(`grep -q '"home":"root"' /run/osupgrade/boot/records/rescue.json.spare`)
	destroyData(n)

	n.Boot(2)
	wantOnConsole(t, n, "running DEGRADED")
	n.WantOutput("cat /etc/late /root/.ssh/authorized_keys; stat -f -c %T /etc /var", "late\nkey\ntmpfs\ntmpfs")
	wantWayIn(n)
	n.WantVersion(v2)
	n.Run("osupgrade status", "the data partition is corrupt")
	n.WantExit(1, "osupgrade doctor")
	n.Run("osupgrade rollback")
	n.Boot(1)
	wantWayIn(n)
	n.WantVersion(v1)
}

func TestDataCorruptUnderATrialDoesNotBlameTheImage(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	n.Upgrade(lab.Release("2"))
	destroyData(n)
	wantFallback(n, v1, "node-fault", "the data partition is corrupt")
}

func TestCloneAttached(t *testing.T) {
	lab, n, _ := goodNode(t, container.Options{})
	n.OtherDisks = []string{n.CopyDisk()}
	n.Boot(1)
	n.Run("osupgrade status", "clone")
	n.WantExit(1, "osupgrade upgrade "+lab.Release("2").Name, "clone of the booted disk")
	if written := n.SectorsWritten(); !slices.Equal(written, []int{0, 0}) {
		t.Errorf("%v sectors were written to the two disks", written)
	}

	n.OtherDisks = nil
	if n.Boot(1); n.SectorsWritten()[0] == 0 || n.Status().Degraded != "" {
		t.Error("without the clone, the node still does not use its disk")
	}
}

func TestAccountMadeAfterArmingCostsOneReboot(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	v2 := lab.Release("2", withApp)
	n.Upgrade(v2)
	n.Disk.Write(partition.Data, "deployments/1/etc/passwd", container.Passwd+"mine:x:900:900::/:/bin/false\n")
	wantFallback(n, v1, "node-fault", "[app]", "upgrade again")
	n.PowerCut()
	n.Boot(n.Upgrade(v2))
	n.WantOutput("id -u mine; id -u app", "900\n799")
}

// The links are those of an image that was made for bootc.
func TestSharedDirectoriesThatAreLinksIntoVarAreKept(t *testing.T) {
	lab := newLab(t)
	links := []file{
		{Path: "home", Link: "var/home"}, {Path: "root", Link: "var/roothome"}, {Path: "srv", Link: "var/srv"},
		{Path: "mnt", Link: "var/mnt"}, {Path: "opt", Link: "var/opt"}, {Path: "usr/local", Link: "../var/usrlocal"},
		{Path: "usr/lib/bootc", Dir: true},
	}
	n := lab.Install(lab.Release("1", links...), container.Options{})
	n.Boot(1)
	const notes = "/home/note /root/note /srv/note /opt/note /usr/local/note"
	n.Run("echo kept | tee " + notes)
	v2 := lab.Release("2", links...)
	n.Boot(n.Upgrade(v2))
	n.WantVersion(v2)
	n.WantOutput("cat "+notes+" /var/home/note | grep -cx kept", "6")
}

func TestRollbackToAnOlderSnapshot(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{Layout: "snapshot"})
	for _, r := range []container.Release{lab.Release("2"), lab.Release("3")} {
		n.Boot(n.Upgrade(r))
		n.WantVersion(r)
	}
	n.Run("osupgrade rollback --to 1")
	if n.PowerCut(); n.Disk.GRUBView().Choice() != 1 {
		t.Error("GRUB's own drivers read the disk otherwise")
	}
	n.Boot(1)
	n.WantVersion(v1)
}
