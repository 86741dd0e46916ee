package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func TestAQcow2BootsWithWhatItPersists(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	v1 := lab.Release("1")
	n := lab.Install(v1, vm.Options{DiskName: "node.qcow2", InstallArgs: []string{"--persist", "/data"}})
	n.Boot()
	n.WantVersion(v1)
	n.WantOutput("echo kept >/data/note; cat /run/osupgrade/data/state/data/note", "kept")
	n.Run("osupgrade check")
	if head := testenv.Run(t, "head", "-c", "3", n.Disk); head != "QFI" {
		t.Errorf("the disk starts with %q", head)
	}
}
