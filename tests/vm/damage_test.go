package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
)

// The slot of the running system cannot be written, and the other is all that would boot.
func TestRunningSystemDecays(t *testing.T) {
	lab, n, v1 := goodNode(t, vm.Options{})
	n.Upgrade(lab.Release("2.0.0"))
	n.Offline("confirm")
	var block string
	testenv.Check(t, vm.RootB.Mounted(t, n.Disk, func(root string) error {
		block = testenv.Run(t, "sh", "-c", `filefrag -e -b4096 "$1" | awk '$1 == "0:" { print $4 + 0 }'`, "-", root+"/.osupgrade/initrd")
		return nil
	}))
	bootInto(n, 2)
	n.Run("echo mine > /etc/edit; echo rot | dd of=/dev/vda5 bs=4096 conv=notrunc,fsync seek=" + block)
	v3 := lab.Release("3.0.0")
	wantIn(t, n.WantExit(1, "osupgrade upgrade "+v3.Name).Stderr, "initrd is damaged", "last system that may boot", "reboot into it")

	rebootInto(n, 1)
	n.WantVersion(v1)
	n.WantExit(1, "osupgrade status | grep menu")
	n.Upgrade(v3)
	wantIn(t, n.Run("osupgrade status"), "Set aside")
	n.Run("osupgrade repair --use-etc 2")
	rebootInto(n, 3)
	n.WantVersion(v3)
	n.WantOutput("cat /etc/edit", "mine")
}
