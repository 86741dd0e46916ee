// Package family is the table of what differs between families of images.
package family

import "slices"

// Family describes one family of images. Paths in an image are relative to its root.
type Family struct {
	Name string
	// Marks are paths that identify the family. An image must have all of them. A row without marks only says where to
	// look for a boot loader.
	Marks []string

	// EarlyUnits are the services of its initramfs that mount its disk or run its stages. They are skipped.
	EarlyUnits []string
	// KernelArgs disable the family's own updater.
	KernelArgs []string
	// DroppedArgs name the image's kernel arguments that describe the family's own disk layout. They are removed.
	DroppedArgs []string
	// ArgsScripts are GRUB scripts that set kernelcmd. The first that exists is read.
	ArgsScripts []string
	// Shared lists the directories that its programs expect to write to and keep.
	Shared []string

	// Flags are the empty files that its initramfs would have left.
	Flags []string
	// Stages are the commands that its initramfs would have run, in order.
	Stages [][]string
	// SkippedCommands are the beginnings of commands in its makers' stages that do harm on any node.
	SkippedCommands []string
	// Effects says which setting a part of its makers' stages overrides, where the part does not name that setting's
	// file. A key is the beginning of a command, or of the path of a file that a step writes.
	Effects map[string]Setting
	// UpgradeStages are the stages that the family's own upgrade would run. osupgrade reports them, and does not run
	// them.
	UpgradeStages []string

	// Loaders are where its packages put shim and GRUB. An image of any family may have them there.
	Loaders []Loader
}

// Loader has patterns for path.Match, in which {arch} is x64 or aa64, {cpu} is x86_64 or
// aarch64, and {platform} is x86_64-efi or arm64-efi.
type Loader struct{ Shim, GRUB, MokManager string }

// in returns a Loader whose files are in one directory, under their usual names.
func in(dir string) Loader {
	return Loader{dir + "/shim{arch}.efi", dir + "/grub{arch}.efi", dir + "/mm{arch}.efi"}
}

// Kairos and Elemental both come from cOS.
var cosDisk = []string{"cos-img/filename", "rd.cos.oemlabel", "rd.cos.oemtimeout", "rd.cos.mount"}

// All lists the families. An image belongs to the first one whose marks it has.
var All = []Family{
	{
		Name:        "kairos",
		Marks:       []string{"usr/bin/kairos-agent", "system/oem"},
		EarlyUnits:  []string{"immucore"},
		DroppedArgs: cosDisk,
		ArgsScripts: []string{"etc/cos/bootargs.cfg"},
		Shared:      []string{"/oem", "/usr/local", "/opt", "/snap"},
		Flags:       []string{"/run/cos/active_mode"},
		Stages: [][]string{
			{"/usr/bin/kairos-agent", "run-stage", "rootfs"},
			{"/usr/bin/kairos-agent", "run-stage", "initramfs"},
		},
		// This script gives each user all that is in their home, because Kairos's user ids can change. A node's cannot.
		SkippedCommands: []string{"/usr/local/bin/fix-home-dir-ownership"},
		Effects: map[string]Setting{
			"passwd -l root":               Password("root"),
			"chown -R root:admin ":         GroupID("admin"),
			"/etc/systemd/network/20-dhcp": Network,
		},
		UpgradeStages: []string{"before-upgrade", "after-upgrade-chroot", "after-upgrade"},
	},
	{
		Name:  "elemental",
		Marks: []string{"usr/bin/elemental", "system/oem"},
		// elemental.disable would stop the mounts too, but then the stages would treat the node as a live medium.
		EarlyUnits: []string{
			"elemental-rootfs", "elemental-setup-pre-rootfs", "elemental-setup-rootfs", "elemental-setup-initramfs",
			"elemental-immutable-rootfs", "cos-immutable-rootfs", "cos-setup-rootfs", "cos-setup-initramfs", // before version 2
		},
		DroppedArgs: append([]string{"elemental.mode", "elemental.image", "elemental.oemlabel", "elemental.snapshotter", "elemental.health_check"}, cosDisk...),
		ArgsScripts: []string{"etc/elemental/bootargs.cfg", "etc/cos/bootargs.cfg"},
		Shared:      []string{"/oem", "/usr/local", "/opt"},
		Flags:       []string{"/run/elemental/active_mode", "/run/cos/active_mode"},
		Stages: [][]string{
			{"/usr/bin/elemental", "run-stage", "pre-rootfs"},
			{"/usr/bin/elemental", "run-stage", "rootfs"},
			{"/usr/bin/elemental", "run-stage", "--strict", "initramfs"},
		},
		// The first moves the host name to a partition that a node lacks. The second picks a new name at each boot.
		SkippedCommands: []string{"ln -sf /run/elemental/persistent/etc/hostname ", "sysctl kernel.hostname=rancher-"},
		UpgradeStages:   []string{"before-upgrade", "after-upgrade-chroot", "after-upgrade", "post-upgrade"},
		Loaders:         []Loader{{"usr/lib/elemental/bootloader/shim*", "usr/lib/elemental/bootloader/grub*", "usr/lib/elemental/bootloader/mm*"}},
	},
	{
		Name:        "bootc",
		Marks:       []string{"usr/lib/bootc"},
		KernelArgs:  []string{"systemd.mask=bootloader-update.service", "systemd.mask=bootc-fetch-apply-updates.timer"},
		DroppedArgs: []string{"ostree", "composefs"},
		Loaders:     []Loader{in("usr/lib/efi/*/*/EFI/*"), in("usr/lib/bootupd/updates/EFI/*"), in("usr/lib/ostree-boot/efi/EFI/*")},
	},
	{
		Name:    "fedora",
		Loaders: []Loader{in("boot/efi/EFI/*")},
	},
	{
		Name:    "suse",
		Loaders: []Loader{{"usr/share/efi/{cpu}/shim.efi", "usr/share/grub2/{platform}/grub.efi", "usr/share/efi/{cpu}/MokManager.efi"}},
	},
	{
		Name: "debian",
		Loaders: []Loader{
			{"usr/lib/shim/shim{arch}.efi.signed.latest", "usr/lib/grub/{platform}-signed/grub{arch}.efi.signed", "usr/lib/shim/mm{arch}.efi"}, // Ubuntu's
			{"usr/lib/shim/shim{arch}.efi.signed", "usr/lib/grub/{platform}-signed/grub{arch}.efi.signed", "usr/lib/shim/mm{arch}.efi.signed"},
		},
	},
}

// Of gives the family of an image, or the zero value.
func Of(has func(path string) bool) Family {
	return first(func(f Family) bool {
		return len(f.Marks) > 0 && !slices.ContainsFunc(f.Marks, func(mark string) bool { return !has(mark) })
	})
}

// Named gives the zero value for a name that this release does not know.
func Named(name string) Family { return first(func(f Family) bool { return f.Name == name }) }

func first(match func(Family) bool) Family {
	if i := slices.IndexFunc(All, match); i >= 0 {
		return All[i]
	}
	return Family{}
}
