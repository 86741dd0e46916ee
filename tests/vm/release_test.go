package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// An image that ships no osupgrade boots with the one that staged it.
func TestReleasedNodeIsUpgradedAndRolledBack(t *testing.T) {
	vm.Long(t)
	testenv.EachRelease(t, upgradeReleasedNode)
}

func upgradeReleasedNode(t *testing.T, old testenv.Release) {
	lab := vm.NewLab(t, debian.Small)
	today, released := lab.Binary(), old.Binary(t)
	wantProgram := func(n *vm.Node, binary string) {
		t.Helper()
		wantIn(t, testenv.Run(t, "sha256sum", binary), n.Run("sha256sum /.osupgrade/osupgrade | cut -d' ' -f1"))
	}
	shipped := func(version string) []vm.File {
		return []vm.File{{Path: "root/revoked", Data: "key"}, {Path: "root/follows", Data: version + "\n"}, {Path: "root/only-in-" + version}}
	}
	v1, v2 := lab.Release("1.0.0", shipped("1")...), lab.Release("2.0.0", shipped("2")...)
	lab.UseBinary(released)
	n := lab.Install(v1, vm.Options{})
	n.Boot()
	wantProgram(n, released)
	machineID := n.Run("cat /etc/machine-id")
	n.Run("echo before > /etc/note; rm /root/revoked")

	lab.UseBinary(today)
	bootInto(n, armOffline(n, v2))
	n.WantVersion(v2)
	wantProgram(n, today)
	n.WantOutput("cat /etc/note /etc/machine-id", "before\n"+machineID)
	if old == testenv.FirstRelease {
		// A file that only the old image has must stay, because that program would not bring it back.
		n.WantOutput("cat /root/follows; ls /root", "2\nfollows\nonly-in-1\nonly-in-2")
		wantIn(t, n.Run("osupgrade doctor"), "/usr/libexec/kubernetes")
	} else {
		n.WantOutput("cat /root/follows; ls /root", "2\nfollows\nonly-in-2")
	}
	n.Run("echo after >> /etc/note; echo kept > /var/note; osupgrade verify")

	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	n.WantVersion(v1)
	wantProgram(n, released)
	n.WantFailed(2, "rolled-back")
	n.WantOutput("cat /var/note /etc/machine-id", "kept\n"+machineID)
	if old == testenv.FirstRelease {
		// That program does not carry later edits back in a rollback.
		n.WantOutput("cat /etc/note", "before")
	} else {
		n.WantOutput("cat /etc/note", "before\nafter")
		// Its merge reads the origins that today's program has recorded.
		n.WantOutput("cat /root/follows; ls /root", "1\nfollows\nonly-in-1")
	}
	n.WantOutput("systemctl is-system-running", "running")
	n.Run("osupgrade verify")
	n.WantExit(5, "osupgrade upgrade "+v2.Name)
}
