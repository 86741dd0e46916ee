package container_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/container"
)

// The slot of the running system cannot be written, and the other is all that would boot.
func TestRunningSystemDecays(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	n.Disk.Advance(lab.Release("2").Name)
	var block int64
	n.Disk.Root(2, func(root string) {
		_, err := fmt.Sscan(testenv.Run(t, "sh", "-c", `filefrag -e -b4096 "$1" | awk '$1 == "0:" { print $4 + 0 }'`, "-", root+"/.osupgrade/initrd"), &block)
		testenv.Check(t, err)
	})
	n.Boot(2)
	n.Run("echo mine > /etc/edit")
	n.Disk.Poke(n.Disk.Path, n.Disk.Partition(partition.RootB).Start+block*4096, "rot\n")
	v3 := lab.Release("3")
	n.WantExit(1, "osupgrade upgrade "+v3.Name, "initrd is damaged", "last system that may boot", "reboot into it")

	if n.PowerCut(); n.Disk.GRUBView().Choice() != 1 {
		t.Error("GRUB's own drivers read the disk otherwise")
	}
	n.Boot(1)
	n.WantVersion(v1)
	n.WantExit(1, "osupgrade status | grep menu")
	n.Upgrade(v3)
	n.Run("osupgrade status", "Set aside")
	n.Run("osupgrade repair --use-etc 2")
	n.Boot(3)
	n.WantVersion(v3)
	n.WantOutput("cat /etc/edit", "mine")
}

func TestARunningNodeRepairsItsTableAndBootCode(t *testing.T) {
	_, n, v1 := goodNode(t, container.Options{})
	n.Boot(1)
	n.Run("osupgrade doctor")
	// This is all that a BIOS reads before GRUB has its own drivers.
	bootCode := func() string {
		return n.Run("dd if=/dev/vda bs=512 count=34 iflag=direct | sha256sum; dd if=/dev/vda1 bs=4K iflag=direct | sha256sum")
	}
	installed := bootCode()
	n.Run("dd if=/dev/zero of=/dev/vda bs=512 count=34 oflag=direct && dd if=/dev/zero of=/dev/vda1 bs=4K seek=9 count=1 oflag=direct")
	n.WantExit(1, "osupgrade doctor", "primary GPT", "protective MBR", "code in the MBR", "core image")
	n.Run("osupgrade repair", "mended")
	n.Run("osupgrade doctor")
	if bootCode() != installed {
		t.Error("the table or the boot code is not as it was installed")
	}
	n.Boot(1)
	n.WantVersion(v1)
}

func TestAQcow2BootsWithWhatItPersists(t *testing.T) {
	testenv.Need(t, "qemu-img")
	_, n, v1 := goodNode(t, container.Options{DiskName: "node.qcow2", InstallArgs: []string{"--persist", "/data"}})
	qcow2 := n.Disk.Path
	if head := testenv.Run(t, "head", "-c", "3", qcow2); head != "QFI" {
		t.Errorf("the disk starts with %q", head)
	}
	n.Disk.Path += ".raw"
	testenv.Run(t, "qemu-img", "convert", "-f", "qcow2", "-O", "raw", qcow2, n.Disk.Path)
	n.Boot(1)
	n.WantVersion(v1)
	n.WantOutput("echo kept >/data/note; cat /run/osupgrade/data/state/data/note", "kept")
	n.Run("osupgrade check")
}

// A story in tests/vm sees the filesystem grow too.
func TestTheDataPartitionGrowsWithTheDisk(t *testing.T) {
	_, n, _ := goodNode(t, container.Options{})
	before := n.Disk.Partition(partition.Data).Size
	testenv.Check(t, os.Truncate(n.Disk.Path, 6<<30))
	n.Boot(1)
	n.PowerCut()
	if grown := n.Disk.Partition(partition.Data).Size - before; grown != 4<<30 {
		t.Errorf("it has grown by %d bytes", grown)
	}
}
