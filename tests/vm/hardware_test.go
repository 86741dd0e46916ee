package vm_test

import (
	"os"
	"runtime"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// The host makes the disk and stages the broken release. The guest stages the last one itself.
func TestFallbackOnARM64(t *testing.T) {
	vm.Long(t)
	testenv.Need(t, "qemu-system-aarch64")
	const binary = "../../bin/arm64/osupgrade"
	testenv.Run(t, "make", "-C", "../..", "bin/arm64/osupgrade")
	n := upgradeAndFallBack(t, debian.ARM64, vm.Options{
		OwnHostKeys: true, InstallArgs: []string{"--arch", "arm64", "--binary", binary}, Machine: qemu.Config{ARM64: true},
	})
	n.WantOutput("uname -m; test -d /sys/firmware/efi", "aarch64")
	wantIn(t, n.Run("osupgrade doctor"), "the disk has shim")
	t.Logf("the disk was made on %s", runtime.GOARCH)
}

func TestADiskWithLargeSectors(t *testing.T) {
	lab, n, _ := goodNode(t, vm.Options{InstallArgs: []string{"--sector-size", "4096"}, Machine: qemu.Config{Firmware: qemu.UEFI, SectorSize: 4096}})
	v2 := lab.Release("2.0.0")
	n.Upgrade(v2)
	testenv.Check(t, os.Truncate(n.Disk, 12<<30))
	bootInto(n, 2)
	n.WantVersion(v2)
	n.WantOutput("blockdev --getss /dev/vda", "4096")
	n.Run(`test "$(df -BG --output=size /var | tr -dc 0-9)" -ge 8 && osupgrade doctor`)
}

func TestADiskWithTwoPaths(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Multipath)
	withDracut := vm.File{Path: lab.RootFile("boot/initrd.img-*").Path, Data: lab.RootFile(debian.DracutInitramfs).Data}
	v1, v2 := lab.Release("1.0.0"), lab.Release("2.0.0", withDracut)
	// In Debian 12's dracut this socket starts multipathd again, which cancels the switch to the root.
	noSocket := []string{"--kernel-arg", "rd.systemd.mask=multipathd.socket"}
	n := lab.Install(v1, vm.Options{InstallArgs: noSocket, Machine: qemu.Config{Paths: 2}})
	testenv.Check(t, os.Truncate(n.Disk, 12<<30))
	n.Boot()
	const onTheMap = `lsblk && test "$(lsblk -no MOUNTPOINTS /dev/mapper/*-part? | grep -cxE '/|/var')" = 2`
	n.Run(onTheMap + ` && df -h /var && test "$(df -BG --output=size /var | tr -dc 0-9)" -ge 8 && osupgrade doctor`)

	t.Log("an image whose kernel has no SCSI is refused, with the line that it lacks")
	lab.UseRoot(debian.Small)
	wantIn(t, n.WantExit(3, "osupgrade upgrade --json "+lab.Release("1.5.0").Name).Stdout, "no-disk-driver", "sd_mod virtio_scsi", "update-initramfs")

	t.Log("an upgrade goes on over one path")
	n.Run("echo offline > /sys/block/sda/device/state")
	rebootInto(n, n.Upgrade(v2))
	n.WantVersion(v2)
	n.Run(onTheMap + " && osupgrade doctor")
}
