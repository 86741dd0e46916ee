package vm_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// With TestDemo, this puts both firmwares and both layouts into every run of CI.
func TestUpgradeAndRollbackOnUEFIAndSnapshots(t *testing.T) {
	vm.Long(t)
	upgradeAndRollBack(t, vm.Options{Layout: "snapshot", Machine: qemu.Config{Firmware: qemu.UEFI}})
}

func TestUpgradeAndRollbackOnBIOSAndSlots(t *testing.T) {
	vm.Long(t)
	upgradeAndRollBack(t, vm.Options{})
}

func upgradeAndRollBack(t *testing.T, o vm.Options) {
	lab := vm.NewLab(t, debian.Small)
	shipped := func(version string) []vm.File {
		return []vm.File{{Path: "root/.ssh/authorized_keys", Data: "key " + version}, {Path: "opt/cni/bin/portmap", Data: version}, {Path: "etc/both", Data: version}}
	}
	v1, v2 := lab.Release("1.0.0", shipped("1")...), lab.Release("2.0.0", shipped("2")...)
	n := lab.Install(v1, o)
	n.Boot()
	n.WantOutput("systemctl is-system-running", "running")
	n.WantOutput("test -d /sys/firmware/efi && echo uefi || echo", string(o.Machine.Firmware))
	machineID := n.Run("cat /etc/machine-id")

	n.Console.Skip()
	n.Send("echo before > /etc/note; echo mine > /etc/both; rm /root/.ssh/authorized_keys; osupgrade upgrade --reboot " + v2.Name + " >/dev/console 2>&1")
	n.WantBoots(2)
	n.WaitUp()
	n.WantVersion(v2)
	wantIn(t, n.Run("osupgrade upgrade --json "+v2.Name), `"unchanged"`)
	n.WantExit(1, "touch /usr/written")
	n.WantOutput("cat /etc/both /opt/cni/bin/portmap; ls /root/.ssh", "mine\n2")
	wantIn(t, n.Run("osupgrade status"), "2 paths are held back")
	n.WantOutput("osupgrade restore /etc/both >/dev/null; cat /etc/both", "2")
	n.Run("echo after >> /etc/note; echo kept > /var/note")

	n.Console.Skip()
	n.Send("osupgrade rollback --reboot >/dev/console 2>&1")
	n.WantBoots(1)
	n.WaitUp()
	n.WantVersion(v1)
	n.WantFailed(2, "rolled-back")
	n.WantOutput("cat /etc/note /var/note /etc/machine-id", "before\nafter\nkept\n"+machineID)
	n.WantOutput("cat /etc/both /opt/cni/bin/portmap; ls /root/.ssh", "11")
	// The rollback sets nothing aside. The one entry is the restore's.
	n.WantOutput("osupgrade status | grep -io 'set aside.*restore\\|set aside'", "Set aside: this node's version of what restore")
	n.WantExit(5, "osupgrade upgrade "+v2.Name)
}

func TestFallbackOnSnapshots(t *testing.T) {
	vm.Long(t)
	upgradeAndFallBack(t, debian.Small, vm.Options{Layout: "snapshot"})
}

// GRUB 2.06 cannot read across a hole on btrfs.
func TestASparseKernelAndInitramfsBootFromASnapshot(t *testing.T) {
	lab, n, _ := goodNode(t, vm.Options{Layout: "snapshot"})
	kernel, initramfs := lab.RootFile("boot/vmlinuz-*"), lab.RootFile("boot/initrd.img-*")
	kernel.Hole, initramfs.Hole = 1<<20, 1<<20
	sparse := lab.Release("2.0.0", kernel, initramfs)
	bootInto(n, n.Upgrade(sparse))
	n.WantVersion(sparse)
}

func TestFallbackWithDracut(t *testing.T) {
	vm.Long(t)
	n := upgradeAndFallBack(t, debian.Dracut, vm.Options{Machine: qemu.Config{Args: []string{"-smbios", "type=11,value=io.systemd.credential:token=secret"}}})
	n.WantOutput("systemd-run --quiet --pipe --wait -p LoadCredential=token systemd-creds cat token", "secret")
	n.Run("journalctl -b -u dracut-cmdline.service | grep -q dracut-")
}

func TestFallbackUnderSecureBoot(t *testing.T) {
	vm.Long(t)
	n := upgradeAndFallBack(t, debian.Small, vm.Options{Machine: qemu.Config{Firmware: qemu.SecureBoot}})
	n.Run("dmesg | grep -q 'Secure boot enabled'")
}

func TestFallbackOnDebian13(t *testing.T) {
	vm.Long(t)
	n := upgradeAndFallBack(t, debian.Cloud13, vm.Options{Size: "6G", Machine: qemu.Config{Firmware: qemu.UEFI}})
	n.WantOutput("cut -d. -f1 /etc/debian_version", "13")
}

// upgradeAndFallBack goes from good to bad, back, and on to a fixed release.
func upgradeAndFallBack(t *testing.T, root debian.Recipe, o vm.Options) *vm.Node {
	lab := vm.NewLab(t, root)
	v1, fixed := lab.Release("1.0.0"), lab.Release("2.0.1")
	n := lab.Install(v1, o)
	brokenInit := vm.File{Path: lab.RootFile("usr/lib/*/systemd/libsystemd-core-*.so").Path, Data: "not a library"}
	n.Upgrade(lab.Release("2.0.0", brokenInit))
	bootInto(n, 2, 2, 1)
	n.WantVersion(v1)
	n.WantFailed(2, "no-boot")
	n.WantExit(5, "osupgrade upgrade "+lab.ReleaseAs("other-tag", "2.0.0", brokenInit).Name)

	rebootInto(n, n.Upgrade(fixed))
	n.WantVersion(fixed)
	return n
}

func TestEachNodeMakesItsOwnIdentityAndGrows(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	leftByAPowerCut := vm.File{Path: "ssh/ssh_host_rsa_key", Mode: 0o600}
	n := lab.Install(lab.Release("1.0.0", vm.File{Path: "etc/iscsi/initiatorname.iscsi", Data: "InitiatorName=iqn.1993-08.org.debian:01:built\n"}), vm.Options{OwnHostKeys: true, Etc: []vm.File{leftByAPowerCut}})
	installed := n.Disk + ".installed"
	vm.CopyDisk(t, installed, n.Disk)

	seen := map[string]bool{}
	for range 2 {
		vm.CopyDisk(t, n.Disk, installed)
		testenv.Check(t, os.Truncate(n.Disk, 12<<30))
		n.Boot()
		n.WantOutput("systemctl is-active ssh", "active")
		n.Run(`test "$(df -BG --output=size /var | tr -dc 0-9)" -ge 9`)
		for line := range strings.Lines(n.Run("cat /etc/machine-id /etc/iscsi/initiatorname.iscsi /etc/ssh/ssh_host_ed25519_key.pub; uname -n")) {
			if seen[line] || len(line) < len("node-01234567") {
				t.Errorf("not an identity of its own: %q", line)
			}
			seen[line] = true
		}
		n.PowerCut()
	}
}
