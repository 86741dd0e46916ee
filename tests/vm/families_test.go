package vm_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// These images are Debian with dracut, in the shape of other families. Scripts stand in for
// those families' programs.

// withEarlyUnits adds units that the root's initramfs requires, each of which leaves /run/ran-NAME.
func withEarlyUnits(lab *vm.Lab, names ...string) vm.File {
	const dir = "usr/lib/systemd/system/"
	added := testimage.Layer{{Path: dir + "initrd.target.requires", Dir: true}}
	for _, name := range append(names, "control") {
		unit := "[Unit]\nDefaultDependencies=no\nBefore=initrd.target\n[Service]\nType=oneshot\nExecStart=/bin/sh -c ': >/run/ran-" + name + "'\n"
		added = append(added, vm.File{Path: dir + name + ".service", Data: unit}, vm.File{Path: dir + "initrd.target.requires/" + name + ".service", Link: "../" + name + ".service"})
	}
	initramfs := lab.RootFile("boot/initrd.img-*")
	initramfs.Data += strings.Repeat("\x00", -len(initramfs.Data)&3) + added.Cpio()
	return initramfs
}

// stageRunner runs the scripts that are named for a stage, from the image and then from /oem.
func stageRunner(path string) vm.File {
	return vm.Script(path, `for stage; do :; done
echo "$stage" >>/run/stages
for script in /system/oem/*."$stage" /oem/*."$stage"; do
	if [ -f "$script" ]; then sh -e "$script" || exit; fi
done`)
}

const elementalArgs = `if [ -n "${img}" ]; then set img_arg="elemental.image=${img}"; fi
if [ "${mode}" == "recovery" ]; then
  set kernelcmd="root=LABEL=${recovery_label} recovering"
else
  set kernelcmd="console=tty1 root=LABEL=${state_label} ${img_arg} elemental.mode=${mode} loglevel=7 from.image=yes"
fi
`

func TestAnElementalShapedImage(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Dracut)
	shape := []vm.File{
		withEarlyUnits(lab, "elemental-rootfs", "elemental-setup-rootfs", "elemental-setup-initramfs"), stageRunner("usr/bin/elemental"),
		{Path: "etc/elemental/bootargs.cfg", Data: elementalArgs},
		{Path: "system/oem/name.initramfs", Data: "test -f /run/elemental/active_mode; echo named-by-a-stage >/etc/hostname"},
	}
	n := lab.Install(lab.Release("1.0.0", shape...), vm.Options{})
	n.Boot()
	n.WantOutput("cat /run/stages; uname -n; ls /run/ran-*", "pre-rootfs\nrootfs\ninitramfs\nnamed-by-a-stage\n/run/ran-control")
	line := n.Run("cat /proc/cmdline")
	wantIn(t, line, "loglevel=7 from.image=yes console=ttyS0,115200 loglevel=3 ")
	if strings.Contains(line, "LABEL") || strings.Contains(line, "tty1") || strings.Contains(line, "elemental.mode") {
		t.Errorf("the kernel got %s", line)
	}
}

func TestAKairosShapedImage(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Dracut)
	n := lab.Install(lab.Release("1.0.0", withEarlyUnits(lab, "immucore"), stageRunner("usr/bin/kairos-agent"),
		vm.File{Path: "etc/kairos-release", Data: `KAIROS_MODEL="generic"`},
		vm.File{Path: "etc/cos/bootargs.cfg", Data: "function setArgs {\n  source (loop0)/etc/kairos-release\n" +
			"  set kernelcmd=\"root=LABEL=$label cos-img/filename=$img model=$KAIROS_MODEL\"\n}\nsetArgs\n"},
		vm.File{Path: "system/oem/bad.initramfs", Data: "test -f /run/cos/active_mode; touch /usr/local/written /oem/written; false"},
	), vm.Options{})
	n.Boot()
	n.WantOutput("cat /run/stages; ls /run/ran-* /oem/written /usr/local/written", "rootfs\ninitramfs\n/oem/written\n/run/ran-control\n/usr/local/written")
	n.Run("grep -q ' model=generic ' /proc/cmdline && ! grep -q cos-img /proc/cmdline")
	wantIn(t, n.Run("osupgrade status"), "a configuration stage failed")
}

func TestABootcShapedImage(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Dracut)
	shape := slices.Concat(vm.Unit("bootloader-update.service", "multi-user.target", "[Service]\nExecStart=touch /run/ran-bootupd\n"), []vm.File{
		{Path: "usr/lib/bootc/kargs.d/10-all.toml", Data: `kargs = ["from.image=yes", 'dyndbg="file init/* +p"']`},
		{Path: "usr/lib/bootc/kargs.d/20-arm.toml", Data: "kargs = [\"only.arm\"]\nmatch-architectures = [\"aarch64\"]\n"},
		{Path: "home", Link: "var/home"}, {Path: "root", Link: "var/roothome"}, {Path: "srv", Link: "var/srv"},
		{Path: "mnt", Link: "var/mnt"}, {Path: "opt", Link: "var/opt"}, {Path: "usr/local", Link: "../var/usrlocal"},
	})
	n := lab.Install(lab.Release("1.0.0", shape...), vm.Options{})
	v2 := lab.Release("2.0.0", shape...)
	bootInto(n, n.Upgrade(v2))
	n.WantVersion(v2)
	n.Run("grep -q from.image=yes /proc/cmdline && ! grep -q only.arm /proc/cmdline && ! test -e /run/ran-bootupd")
	t.Log("the kernel has taken the quoted argument as one")
	n.Run("grep -q '^init/.* =p ' /proc/dynamic_debug/control")
}
