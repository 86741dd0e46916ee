package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// goodNode is a node that is off, with release 1.0.0 as deployment 1.
func goodNode(t *testing.T, o vm.Options) (*vm.Lab, *vm.Node, vm.Release) {
	t.Helper()
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	v1 := lab.Release("1.0.0")
	return lab, lab.Install(v1, o), v1
}

// wantFallback powers on, sees deployment 2 tried so often, and finds the node on
// its old system. It returns the history.
func wantFallback(n *vm.Node, old vm.Release, tries int, reason string) string {
	bootInto(n, []int{2, 2, 1}[2-tries:]...)
	n.WantVersion(old)
	n.WantFailed(2, reason)
	return n.Run("osupgrade history")
}

func TestKernelDamagedAfterStaging(t *testing.T) {
	for name, damage := range map[string]func(dir string) error{
		"missing": func(dir string) error { return os.Remove(dir + "/vmlinuz") },
		"corrupt": func(dir string) error {
			// Past the header, where neither GRUB's loader nor the kernel would notice in time.
			kernel, err := os.ReadFile(dir + "/vmlinuz")
			copy(kernel[len(kernel)/2:], testimage.Noise(1, 1<<16))
			if err != nil {
				return err
			}
			return os.WriteFile(dir+"/vmlinuz", kernel, 0o644)
		},
	} {
		t.Run(name, func(t *testing.T) {
			lab, n, v1 := goodNode(t, vm.Options{})
			n.Upgrade(lab.Release("2.0.0"))
			testenv.Check(t, vm.RootB.Mounted(t, n.Disk, func(root string) error { return damage(root + "/.osupgrade") }))
			wantFallback(n, v1, 0, "no-boot")
		})
	}
}

func TestCutInitramfs(t *testing.T) {
	lab, n, v1 := goodNode(t, vm.Options{})
	initramfs := lab.RootFile("boot/initrd.img-*")
	initramfs.Data = initramfs.Data[:len(initramfs.Data)/2]
	n.Upgrade(lab.Release("2.0.0", initramfs))
	wantFallback(n, v1, 2, "no-boot")
	wantIn(t, n.Console.Text(), "Initramfs unpacking failed")
}

// The kernel argument that hides the disk also shows that changed arguments are a
// trial like any other, whose failure leaves the image itself in good standing.
func TestNoRoot(t *testing.T) {
	_, n, v1 := goodNode(t, vm.Options{})
	config := filepath.Join(t.TempDir(), "config.yaml")
	testenv.Check(t, os.WriteFile(config, []byte("kernelArgs: [console=ttyS0, quiet, no_timer_check, module_blacklist=virtio_blk]\n"), 0o644))
	n.Offline("upgrade", v1.Name, "--config", config)
	wantFallback(n, v1, 2, "no-boot")
	wantIn(t, n.Console.Text(), "does not exist")
	wantIn(t, n.Run("osupgrade upgrade --json "+v1.Name), `"unchanged"`)
}

func oneshot(name, target, unit, command string) []vm.File {
	return vm.Unit(name, target, fmt.Sprintf("[Unit]\n%s\n[Service]\nType=oneshot\nExecStart=%s\n", unit, command))
}

// With systemd frozen, nothing but the guard is left to reboot the node.
func TestGuardEndsAHungTrial(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	v1 := lab.Release("1.0.0")
	n := lab.Install(v1, vm.Options{})
	n.Upgrade(lab.Release("2.0.0", slices.Concat(
		oneshot("first.service", "sysinit.target", "DefaultDependencies=no", "sh -c 'echo a bad sign; exit 1'"),
		oneshot("freeze.service", "sysinit.target", "DefaultDependencies=no\nAfter=first.service systemd-journald.service", "sh -c 'kill -SEGV 1'"),
		[]vm.File{impatient},
	)...))
	wantFallback(n, v1, 1, "no-boot")
	wantIn(t, n.Run("journalctl -o cat -p err -b "+lastFailure(t, n).BootID), "Freezing execution")
	wantExplained(t, n, "first.service", "a bad sign")
}

func TestSystemThatNeverGetsHealthy(t *testing.T) {
	for name, tc := range map[string]struct {
		files   []vm.File
		console string
		reason  string
		// The history blames this unit, with this line.
		unit, line string
	}{
		"emergency-mode": {
			[]vm.File{{Path: "etc/fstab", Data: "/dev/absent /mnt ext4 x-systemd.device-timeout=1 0 0\n"}}, "emergency mode", "no-boot",
			"mnt.mount", "Dependency failed"},
		"hanging-unit": {
			oneshot("hang.service", "multi-user.target", "", "sh -c 'echo hanging > /dev/console; sleep infinity'"), "hanging", "checks",
			"hang.service", "Starting"},
	} {
		t.Run(name, func(t *testing.T) {
			lab, n, v1 := goodNode(t, vm.Options{})
			n.Upgrade(lab.Release("2.0.0", append(tc.files, impatient)...))
			wantFallback(n, v1, 1, tc.reason)
			wantIn(t, n.Console.Text(), tc.console)
			wantExplained(t, n, tc.unit, tc.line)
		})
	}
}

func TestNetworkThatDoesNotComeBack(t *testing.T) {
	lab, n, v1 := goodNode(t, vm.Options{})
	n.Boot()
	n.Eventually("ip route | grep -q ^default")
	n.Upgrade(lab.Release("2.0.0", impatient, vm.Mask("systemd-networkd.service")))
	rebootInto(n, 2, 1)
	n.WantVersion(v1)
	n.WantFailed(2, "checks")
	wantIn(t, n.Run("osupgrade history"), "default-route")
}

// The check fails on the old system too, which must stay up all the same.
func TestFailedCheckFallsBack(t *testing.T) {
	vm.Long(t)
	check := vm.Script("osupgrade/health.d/database", "echo the database is down; exit 1")
	timeout := vm.File{Path: "osupgrade/config.d/50-health.yaml", Data: impatient.Data}
	lab := vm.NewLab(t, debian.Small)
	v1 := lab.Release("1.0.0")
	n := lab.Install(v1, vm.Options{Etc: []vm.File{check, timeout}})
	n.Upgrade(lab.Release("2.0.0"))
	wantIn(t, wantFallback(n, v1, 1, "checks"), "database", "the database is down")

	// Well past the moment at which a trial would have been rebooted.
	n.Run(`while [ "$(cut -d. -f1 /proc/uptime)" -lt 80 ]; do sleep 1; done`)
	n.WantVersion(v1)
	wantIn(t, n.Run("osupgrade doctor --json"), "the database is down")
}

func TestPowerCutDuringATry(t *testing.T) {
	lab, n, _ := goodNode(t, vm.Options{})
	v2 := lab.Release("2.0.0", vm.Script("usr/lib/osupgrade/health.d/ready", "test -e /run/ready"))
	n.Upgrade(v2)
	bootInto(n, 2)
	n.WantExit(4, "osupgrade upgrade "+lab.Release("3.0.0").Name)
	n.PowerCut()

	bootInto(n, 2)
	n.Run("touch /run/ready")
	n.WantVersion(v2)
}
