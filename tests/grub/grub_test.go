// Package grub_test asks the real GRUB what it boots, in every boot state. The
// machine is stopped as the kernel starts.
package grub_test

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// A kernelPart is how much of Debian's kernel an image has.
type kernelPart func(kernel []byte) []byte

// wholeKernel is for a test in which the kernel runs, or its signature counts.
func wholeKernel(kernel []byte) []byte { return kernel }

// kernelHeader has all that GRUB parses, and then endless loops. Under emulation, GRUB needs seconds to verify a whole kernel.
func kernelHeader(kernel []byte) []byte {
	setupSectors := int(kernel[0x1f1]) + 1
	return append(kernel[:setupSectors*512], strings.Repeat("\xeb\xfe", 64<<10)...)
}

func release(t *testing.T, part kernelPart, osRelease string) string {
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap")
	name, kernel, err := debian.Small.ReadFile(t.Context(), "boot/vmlinuz-*")
	testenv.Check(t, err)
	base := append(testimage.Userland("amd64"), testimage.DebianKernel("amd64", strings.TrimPrefix(name, "boot/vmlinuz-"))...)
	return testimage.Image{Zstd: true, Layers: []testimage.Layer{
		append(base.Without(name), testimage.File{Path: name, Data: string(part(kernel))}, testimage.StandIn("amd64")),
		{{Path: "usr/lib/os-release", Data: "ID=test\nIMAGE_VERSION=" + osRelease + "\n"}},
	}}.Layout(t)
}

// disks has deployment 1 good on both, and deployment 2 on trial or good.
type disks struct{ armed, confirmed *rig.Disk }

func prepare(t *testing.T, part kernelPart, layout api.Layout) disks {
	armed := rig.Install(t, release(t, part, "1.0"), layout, "--kernel-arg", "console=ttyS0")
	armed.Want(0, "upgrade", release(t, part, "2.0"))
	confirmed := armed.Copy(t)
	confirmed.Want(0, "confirm")
	return disks{armed, confirmed}
}

func write(name, content string) func(*rig.Disk) {
	return func(d *rig.Disk) { d.Write(partition.Boot, "grub/"+name, content) }
}

func remove(names ...string) func(*rig.Disk) {
	return func(d *rig.Disk) { d.Remove(partition.Boot, names...) }
}

func lose(id int, name string) func(*rig.Disk) {
	return func(d *rig.Disk) { d.Root(id, func(root string) { _ = os.Remove(root + "/.osupgrade/" + name) }) }
}

func rot(name string, ids ...int) func(*rig.Disk) {
	// Past the kernel's header, and within the tiny initramfs.
	at := map[string]int64{"vmlinuz": 70000, "initrd": 40}[name]
	return func(d *rig.Disk) {
		for _, id := range ids {
			d.Root(id, func(root string) { d.Poke(root+"/.osupgrade/"+name, at, "rot") })
		}
	}
}

type bootState struct {
	name   string
	armed  bool
	damage func(*rig.Disk)
	// boots is what each power-on starts, and then what status says afterwards.
	boots []int
	then  string
	// memoryMB is set where a small machine will not do.
	memoryMB int
}

var bootStates = []bootState{
	{name: "good", boots: []int{2}, then: "*2:good 1:good"},
	{name: "a trial runs out of tries", armed: true, boots: []int{2, 2, 1}, then: "2:failed:no-boot *1:good"},
	{name: "staged", armed: true, damage: func(d *rig.Disk) { d.SetEnv("trial=") }, boots: []int{1}, then: "2:staged *1:good"},
	{name: "rolled back", damage: func(d *rig.Disk) { d.Want(0, "rollback") }, boots: []int{1}, then: "2:failed:rolled-back *1:good"},
	{name: "a trial that is not there", damage: func(d *rig.Disk) { d.SetEnv("trial=7", "tries=2") }, boots: []int{2}, then: "*2:good 1:good"},

	{name: "no grubenv", damage: remove("grub/grubenv"), boots: []int{2}, then: "*2:good 1:good"},
	{name: "empty grubenv", armed: true, damage: write("grubenv", ""), boots: []int{1}, then: "2:staged *1:good"},
	{name: "cut grubenv", armed: true, damage: write("grubenv", "# GRUB Environment Block\ngood=2\ntrial=2\ntries=2\n"), boots: []int{1}, then: "2:staged *1:good"},
	{name: "random grubenv", damage: write("grubenv", testimage.Noise(1, 1024)), boots: []int{2}, then: "*2:good 1:good"},
	{name: "no grubenv and no spare", armed: true, damage: remove("grub/grubenv", "grub/grubenv.spare"), boots: []int{1}, then: "2:staged *1:good"},
	{name: "random grub.cfg", armed: true, damage: write("grub.cfg", testimage.Noise(2, 4096)), boots: []int{2}, then: "*2:trial 1:good"},
	{name: "empty grub.cfg", damage: write("grub.cfg", ""), boots: []int{2}, then: "*2:good 1:good"},
	{name: "no boot partition", damage: func(d *rig.Disk) { d.Overwrite(partition.Boot, strings.Repeat("\x00", 1<<20)) }, boots: []int{1}},

	{name: "a trial with no kernel", armed: true, damage: lose(2, "vmlinuz"), boots: []int{1}},
	{name: "a trial with no init", armed: true, damage: lose(2, "osupgrade"), boots: []int{1}},
	{name: "a trial with no entry", armed: true, damage: lose(2, "entry"), boots: []int{1}},
	{name: "a trial with a damaged kernel", armed: true, damage: rot("vmlinuz", 2), boots: []int{1}},
	{name: "the default with a damaged initramfs", damage: rot("initrd", 2), boots: []int{1}},
	{name: "the default with no checksums", damage: lose(2, "checksums"), boots: []int{2}},
	{name: "all damaged, so the oldest is worth a try", damage: rot("initrd", 1, 2), boots: []int{1}},
}

func TestBootStatesOnBIOSAndSlots(t *testing.T) { checkBootStates(t, qemu.BIOS, api.AB) }

func TestBootStatesOnBIOSAndSnapshots(t *testing.T) {
	vm.Long(t)
	checkBootStates(t, qemu.BIOS, api.Snapshots)
}

func TestBootStatesOnUEFIAndSlots(t *testing.T) {
	vm.Long(t)
	checkBootStates(t, qemu.UEFI, api.AB)
}

func TestBootStatesOnUEFIAndSnapshots(t *testing.T) {
	vm.Long(t)
	checkBootStates(t, qemu.UEFI, api.Snapshots)
}

func checkBootStates(t *testing.T, firmware qemu.Firmware, layout api.Layout) {
	from := prepare(t, kernelHeader, layout)
	for _, s := range bootStates {
		t.Run(s.name, func(t *testing.T) { s.check(t, from, firmware) })
	}
}

func (s bootState) check(t *testing.T, from disks, firmware qemu.Firmware) {
	d := from.confirmed
	if s.armed {
		d = from.armed
	}
	if d = d.Copy(t); s.damage != nil {
		s.damage(d)
	}
	for i, want := range s.boots {
		if said, modelled := d.Status().Next, d.GRUBView().Choice(); said != want || modelled != want {
			t.Errorf("boot %d: want deployment %d; status says %d, and the tests' model of GRUB %d", i+1, want, said, modelled)
		}
		got, console, err := qemu.GRUBChoice(t, qemu.Config{Disks: []string{d.Path}, Firmware: firmware, MemoryMB: cmp.Or(s.memoryMB, 256)})
		if err != nil || got != want {
			t.Fatalf("boot %d: want deployment %d, got %d: %v\n%s", i+1, want, got, err, console)
		}
	}
	if s.then != "" {
		d.WantState(s.then)
	}
}

func TestSecureBootTriesATrialAndPassesOverADamagedKernel(t *testing.T) {
	vm.Long(t)
	from := prepare(t, wholeKernel, api.AB)
	bootState{armed: true, boots: []int{2}, then: "*2:trial 1:good"}.check(t, from, qemu.SecureBoot)
	// With less, GRUB 2.06 has no room for a second kernel once shim has refused the first.
	bootState{armed: true, damage: rot("vmlinuz", 2), boots: []int{1}, memoryMB: 512}.check(t, from, qemu.SecureBoot)
}

// A signed GRUB is taken if it has these modules. SUSE's has neither regexp nor probe.
func TestAGRUBWithTheFewestModules(t *testing.T) {
	vm.Long(t)
	program := t.TempDir() + "/grub.efi"
	testenv.Run(t, "grub-mkimage", "--format=x86_64-efi", "--prefix=(,gpt2)/EFI/BOOT", "--output", program,
		"part_gpt", "fat", "ext2", "btrfs", "normal", "configfile", "loadenv", "test", "echo", "linux")
	start := func(d *rig.Disk) {
		testenv.Run(t, "mcopy", "-o", "-i", fmt.Sprint(d.Path, "@@", d.Partition(partition.ESP).Start), program, "::EFI/BOOT/BOOTX64.EFI")
	}
	startWithNoOrder := func(d *rig.Disk) { start(d); remove("grub/grubenv", "grub/grubenv.spare")(d) }
	for _, layout := range []api.Layout{api.AB, api.Snapshots} {
		from := prepare(t, kernelHeader, layout)
		bootState{armed: true, damage: start, boots: []int{2}, then: "*2:trial 1:good"}.check(t, from, qemu.UEFI)
		bootState{armed: true, damage: startWithNoOrder, boots: []int{1}}.check(t, from, qemu.UEFI)
	}
}

func TestNoTryThatCannotBeRecorded(t *testing.T) {
	d := prepare(t, kernelHeader, api.AB).armed
	readOnly := []string{"-drive", "if=virtio,format=raw,readonly=on,file=" + d.Path}
	if got, console, err := qemu.GRUBChoice(t, qemu.Config{Args: readOnly, MemoryMB: 256}); err != nil || got != 1 {
		t.Fatalf("booted deployment %d: %v\n%s", got, err, console)
	}
}

func TestTextStaysTextAndTheMenuServes(t *testing.T) {
	const version, arg = `2 $root;halt;${x}"}`, `note=$root;halt;{}*`
	// GRUB puts the quotes around the whole, which to the kernel is the same.
	const quoted = ` "dyndbg=file drivers/usb/* +p; $root"`
	d := rig.Install(t, release(t, wholeKernel, "1.0"), api.AB, "--kernel-arg", "console=ttyS0", "--kernel-arg", arg, "--kernel-arg", `dyndbg="file drivers/usb/* +p; $root"`)
	d.Want(0, "upgrade", release(t, wholeKernel, "'"+version+"'"))
	commandLine := func(keys string) (line, console string) {
		m := qemu.Start(t, qemu.Config{Disks: []string{d.Path}, Discard: true, MemoryMB: 256})
		defer m.PowerOff()
		m.OpenMenu()
		m.Console.Send(keys)
		return m.Console.Expect(`Command line: (.*)\n`)[1], m.Console.Text()
	}

	line, console := commandLine("\r")
	for _, want := range []string{version + " (deployment 2, trial, tries left: 2)", "1.0 (deployment 1, good)"} {
		if !strings.Contains(console, want) {
			t.Errorf("the menu lacks %q:\n%s", want, console)
		}
	}
	if !strings.Contains(line, " osupgrade.deployment=2 console=ttyS0 "+arg+quoted+" osupgrade.trial panic=") {
		t.Errorf("the trial got %q", line)
	}
	const down, end, left, boot = "\x0e", "\x05", "\x02", "\x18"
	line, _ = commandLine(down + "e" + down + down + end + left + "single nosmt" + boot)
	if !strings.Contains(line, " osupgrade.deployment=1 console=ttyS0 "+arg+quoted+" single nosmt") {
		t.Errorf("the second entry, edited, gave %q", line)
	}
}

func TestADeviceThatTalksOnTheSerialPortHoldsNoBootUp(t *testing.T) {
	vm.Long(t)
	d := rig.Install(t, release(t, kernelHeader, "1.0"), api.AB, "--kernel-arg", "console=ttyS0")
	for name, says := range map[string]string{"text": "$GPGGA,123519,4807.038,N*47 ec\r\n", "with Esc": "e\x1b[0mc\x1b\x1b\xfe\x1bx\r"} {
		t.Run(name, func(t *testing.T) {
			m := qemu.Start(t, qemu.Config{Disks: []string{d.Path}, Discard: true, MemoryMB: 256})
			for start := time.Now(); !strings.Contains(m.Console.Text(), "booting deployment 1"); time.Sleep(50 * time.Millisecond) {
				if time.Since(start) > qemu.Patience || strings.Contains(m.Console.Text(), "GNU GRUB") {
					t.Fatal("GRUB waits in its menu")
				}
				m.Console.Send(says)
			}
		})
	}
}
