package vm_test

import (
	"debug/elf"
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// withScript is the root's initramfs, with one more script that initramfs-tools runs before it mounts the root.
func withScript(lab *vm.Lab, script string) vm.File {
	initramfs := lab.RootFile("boot/initrd.img-*")
	initramfs.Data = testimage.Layer{{Path: "conf", Dir: true}, {Path: "conf/param.conf", Data: script}}.Cpio() + initramfs.Data
	return initramfs
}

// spendATry leaves a trial one try, which halves the time that a hang takes.
func spendATry(t *testing.T, n *vm.Node) {
	t.Helper()
	if _, console, err := qemu.GRUBChoice(t, n.Config); err != nil {
		t.Fatal(err, console)
	}
}

func TestAnInitramfsThatWaitsForAPersonEndsItsTrial(t *testing.T) {
	short := vm.File{Path: "osupgrade/config.d/50-health.yaml", Data: "health:\n  timeout: 3m\n"}
	lab, n, v1 := goodNode(t, vm.Options{Etc: []vm.File{short}, Machine: qemu.Config{MemoryMB: 256}})
	n.Upgrade(lab.Release("2.0.0", withScript(lab, "echo 'Enter the passphrase:'; read answer\n")))
	spendATry(t, n)
	n.PowerOn()
	n.WantBoots(2)
	n.Console.Expect("Enter the passphrase:")
	if _, err := n.Console.Wait("osupgrade: the initramfs has not reached the root filesystem in 3m", 2*qemu.Patience); err != nil {
		t.Fatal(err)
	}
	n.WantBoots(1)
	n.WaitUp()
	n.WantVersion(v1)
	n.WantFailed(2, "no-boot")
}

// spinningModule is a real module, whose init function now jumps to itself.
func spinningModule(t *testing.T, lab *vm.Lab) vm.File {
	module := lab.RootFile("usr/lib/modules/*/kernel/lib/ts_kmp.ko")
	parsed, err := elf.NewFile(strings.NewReader(module.Data))
	testenv.Check(t, err)
	at := parsed.Section(".init.text").Offset
	module.Data = strings.TrimSuffix(module.Data[:at]+"\xeb\xfe"+module.Data[at+2:], "~Module signature appended~\n")
	return module
}

// The driver never gives up the only processor, so no program can end the trial.
func TestASoftLockUpEndsItsTrial(t *testing.T) {
	lab, n, v1 := goodNode(t, vm.Options{Machine: qemu.Config{MemoryMB: 256}})
	n.Upgrade(lab.Release("2.0.0", append(oneshot("driver.service", "multi-user.target", "", "modprobe ts_kmp"), spinningModule(t, lab),
		vm.File{Path: "usr/lib/sysctl.d/90-never-panic.conf", Data: "kernel.softlockup_panic = 0\nkernel.panic = 0\n"})...))
	spendATry(t, n)
	wantFallback(n, v1, 1, "no-boot")
	wantIn(t, n.Console.Text(), "Kernel panic - not syncing: softlockup")
}

const (
	showLockupSettings = "cd /proc/sys/kernel; echo $(cat softlockup_panic hardlockup_panic panic)"
	noEarlyGuard       = "! grep -qsE '^@osupgrade-(early|pool)' /proc/[0-9]*/cmdline"
)

// wantLockupSettingsPutBack boots a trial whose image asks for a panic on a hard lock-up alone.
func wantLockupSettingsPutBack(lab *vm.Lab, n *vm.Node, want string, files ...vm.File) {
	v2 := lab.Release("2.0.0", append(files,
		vm.Script("usr/lib/osupgrade/health.d/ready", "test -e /run/ready"),
		vm.File{Path: "usr/lib/sysctl.d/90-lockup.conf", Data: "kernel.hardlockup_panic = 1\n"})...)
	bootInto(n, n.Upgrade(v2))
	n.WantOutput(showLockupSettings, "1 1 5")
	n.Run("touch /run/ready")
	n.WantVersion(v2)
	n.Eventually(noEarlyGuard + ` && test "$(` + showLockupSettings + `)" = "` + want + `"`)
}

func tearThePoolsSuperblock(t *testing.T, n *vm.Node) {
	vm.RootA.Overwrite(t, n.Disk, btrfs.FirstAt+btrfs.SuperblockSize-1024, "of another commit")
}

const mendedThePool = "osupgrade: mended the pool's superblock"

func TestATornPoolIsMendedOnATrialUnderSecureBootAndDracut(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Dracut)
	n := lab.Install(lab.Release("1.0.0"), vm.Options{Layout: "snapshot", Machine: qemu.Config{Firmware: qemu.SecureBoot}})
	v2 := lab.Release("2.0.0")
	n.Upgrade(v2)
	tearThePoolsSuperblock(t, n)
	bootInto(n, 2)
	n.WantVersion(v2)
	wantIn(t, n.Run("dmesg"), "Secure boot enabled", mendedThePool)
	n.Eventually(noEarlyGuard + ` && test "$(` + showLockupSettings + `)" = "0 0 0"`)
}

func TestATornPoolIsMendedOnAGoodDeployment(t *testing.T) {
	_, n, v1 := goodNode(t, vm.Options{Layout: "snapshot", Machine: qemu.Config{MemoryMB: 256}})
	tearThePoolsSuperblock(t, n)
	bootInto(n, 1)
	n.WantVersion(v1)
	wantIn(t, n.Console.Text(), mendedThePool)
	n.Run(noEarlyGuard)
}

func TestLockUpSettingsArePutBackAtTheConfirmation(t *testing.T) {
	lab, n, _ := goodNode(t, vm.Options{InstallArgs: []string{"--kernel-arg", "panic=30"}})
	wantLockupSettingsPutBack(lab, n, "0 1 30", oneshot("kdump.service", "multi-user.target", "", "cp /proc/cmdline /run/crash-kernel")...)
	t.Log("the crash kernel's initramfs has no guard to start")
	n.Run("grep -q rdinit= /proc/cmdline && grep -q root= /run/crash-kernel && ! grep rdinit= /run/crash-kernel")
}

// The early guard does it then, so it has to outlive systemd's initramfs. That osupgrade never put the panic's delay back.
func TestLockUpSettingsArePutBackForAnOlderOsupgrade(t *testing.T) {
	vm.Long(t)
	older, err := os.ReadFile(testenv.FirstRelease.Binary(t))
	testenv.Check(t, err)
	lab := vm.NewLab(t, debian.Dracut)
	n := lab.Install(lab.Release("1.0.0"), vm.Options{})
	wantLockupSettingsPutBack(lab, n, "0 1 5", vm.File{Path: "usr/bin/osupgrade", Data: string(older), Mode: 0o755})
}
