package judge

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	order "github.com/osupgrade/osupgrade/internal/base/version"
)

// Kernel is what GRUB loads.
type Kernel struct{ Version, Path, Initramfs string }

var (
	// /boot/vmlinuz, vmlinuz-V or Image-V, and the same beside the modules.
	kernelName = regexp.MustCompile(`^(?:vmlinuz|bzImage|Image)(?:-(.+)|\.gz|\.efi)?$`)
	notAKernel = regexp.MustCompile(`-0-rescue-|\.(hmac|sig|old|bak|sha\d+|dpkg-\w+)$`)
	// The version in the name of an initramfs, if it has one.
	initramfsName = regexp.MustCompile(`(?:initrd|initramfs)(?:\.img)?-(\d+\.\d.*?)(?:\.img)?$`)
	// kernelRelease matches the release number, and a release candidate's suffix, as in 6.12.0-rc7 and
	// 6.12.0-061200rc7.
	kernelRelease = regexp.MustCompile(`^(\d+\.\d+)(\.\d+)?(.*[^a-z]rc\d)?`)
)

var moduleRoots = []string{"usr/lib/modules", "lib/modules"}

// maxCandidates bounds the work that a tree full of kernels can cause.
const maxCandidates = 64

// IsKernelPath reports whether a file at this path would be taken for a kernel.
func IsKernelPath(name string) bool {
	base := path.Base(name)
	return kernelName.MatchString(base) && !notAKernel.MatchString(base)
}

type candidate struct {
	Kernel
	label     string // what stands for the version in file names: "linux", of Arch's vmlinuz-linux
	preferred bool   // /boot/vmlinuz: the image's own choice
	header    kernelHeader
}

// findKernel chooses the first candidate, or if that has faults, another file of the same version that has
// none. It never falls back to another version: that would boot a kernel that the image has replaced.
func (r *Report) findKernel(t tree, arch string) {
	var first []Fault
	for i, c := range candidates(t) {
		faults := c.check(t, arch)
		r.HasKernel = true
		switch {
		case len(faults) > 0 && i == 0:
			r.Kernel, first = c.Kernel, faults
		case len(faults) > 0:
		case r.Kernel.Version == "" || r.Kernel.Version == c.Version:
			r.Kernel, r.Drivers = c.Kernel, earlyDrivers(t, c.Kernel)
			r.checkFilesystems()
			return
		default:
			first[len(first)-1].Message += text.Line(fmt.Sprintf("; or, to boot kernel %s, link /boot/vmlinuz to /%s", c.Version, c.Path))
			r.Faults = append(r.Faults, first...)
			return
		}
	}
	switch uki := findUKI(t); {
	case uki != "":
		r.HasKernel = true
		r.Faults = append(r.Faults, ukiFault(uki))
	case r.HasKernel:
		r.Faults = append(r.Faults, first...)
	default:
		r.add(reason.NoKernel, "no kernel in /boot or /usr/lib/modules: install one, with its modules and an initramfs")
	}
}

// candidates lists the kernels: the image's own choice, and then newest first.
func candidates(t tree) []candidate {
	var found []candidate
	look := func(dir, version string) {
		for _, name := range t.list(dir) {
			if !IsKernelPath(name) || len(found) == maxCandidates {
				continue
			}
			if file := t.file(dir + "/" + name); file != "" {
				found = append(found, newCandidate(t, name, file, version))
			}
		}
	}
	look("boot", "")
	for _, version := range moduleVersions(t) {
		look(moduleDir(t, version), version)
	}
	slices.SortStableFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), compareVersions(b.Version, a.Version))
	})
	return found
}

func (c candidate) rank() int {
	switch {
	case c.preferred:
		return 0
	case strings.HasSuffix(c.Version, "debug"): // its version sorts above the plain kernel's
		return 2
	}
	return 1
}

// newCandidate takes the version from the kernel's header, which has it only on x86, and
// otherwise from the file and directory names.
func newCandidate(t tree, name, file, moduleVersion string) candidate {
	suffix := kernelName.FindStringSubmatch(name)[1]
	c := candidate{preferred: suffix == "" && moduleVersion == "", header: readKernelHeader(t.head(file, kernelHead))}
	if m := kernelName.FindStringSubmatch(path.Base(file)); suffix == "" && m != nil {
		suffix = m[1]
	}
	if dir := path.Dir(file); moduleVersion == "" && path.Base(path.Dir(dir)) == "modules" {
		moduleVersion = path.Base(dir)
	}
	c.Path, c.Version = file, cmp.Or(c.header.version, moduleVersion)
	if c.Version == "" && suffix != "" && suffix[0] >= '0' && suffix[0] <= '9' {
		c.Version = suffix
	} else if c.Version == "" {
		c.Version = versionFromModules(t, suffix)
	}
	c.label = cmp.Or(suffix, packageBase(t, c.Version))
	return c
}

// packageBase is Arch's name for the kernel that a modules directory belongs to.
func packageBase(t tree, version string) string {
	return strings.Join(t.lines(moduleDir(t, version)+"/pkgbase"), "")
}

func versionsWithModules(t tree) []string {
	return slices.DeleteFunc(moduleVersions(t), func(v string) bool { return !hasModules(t, v) })
}

func versionFromModules(t tree, label string) string {
	versions := versionsWithModules(t)
	for _, v := range versions {
		if len(versions) == 1 || label != "" && (packageBase(t, v) == label || strings.HasSuffix(v, "-"+label)) {
			return v
		}
	}
	return ""
}

func moduleVersions(t tree) []string {
	versions := slices.Concat(t.list(moduleRoots[0]), t.list(moduleRoots[1]))
	slices.Sort(versions)
	versions = slices.Compact(versions)
	return versions[:min(len(versions), maxCandidates)]
}

func moduleDir(t tree, version string) string {
	if dir := moduleRoots[1] + "/" + version; len(t.list(dir)) > 0 {
		return dir
	}
	return moduleRoots[0] + "/" + version
}

func hasModules(t tree, version string) bool {
	return version != "" && slices.ContainsFunc(t.list(moduleDir(t, version)), func(name string) bool {
		return name == "kernel" || strings.HasPrefix(name, "modules.") || strings.Contains(name, ".ko")
	})
}

// check finds the kernel's initramfs, and lists what is wrong with the kernel.
func (c *candidate) check(t tree, arch string) []Fault {
	if c.header.unified {
		return []Fault{ukiFault(c.Path)}
	}
	var faults []Fault
	if c.header.arch != "" && c.header.arch != arch {
		faults = append(faults, faultf(reason.WrongPlatform, "its kernel /%s is built for %s, not for %s", c.Path, c.header.arch, arch))
	}
	mismatched, itsVersion := c.findInitramfs(t)
	kernel := cmp.Or(c.Version, "/"+c.Path)
	if !hasModules(t, c.Version) {
		if others := versionsWithModules(t); len(others) > 0 {
			faults = append(faults, faultf(reason.NoModules, "its modules are for kernel %s, and its kernel is %s: install the two from one package", strings.Join(others, ", "), kernel))
		} else {
			faults = append(faults, faultf(reason.NoModules, "no modules for kernel %s in /usr/lib/modules: install them", kernel))
		}
	}
	switch {
	case c.Initramfs != "":
	case mismatched != "":
		faults = append(faults, faultf(reason.NoInitramfs, "its initramfs /%s is for kernel %s, and its kernel is %s: build it again", mismatched, itsVersion, kernel))
	default:
		faults = append(faults, faultf(reason.NoInitramfs, "no initramfs for kernel %s: build one into the image, with dracut, update-initramfs or mkinitcpio", kernel))
	}
	return faults
}

// initramfsNames lists where the kernel's initramfs may be, the likeliest first.
func (c *candidate) initramfsNames(t tree) []string {
	modules := moduleDir(t, c.Version)
	names := []string{modules + "/initramfs.img", modules + "/initrd"}
	for _, v := range []string{c.Version, c.label} {
		names = append(names, "boot/initrd.img-"+v, "boot/initrd-"+v, "boot/initramfs-"+v+".img", "boot/initramfs-"+v, "boot/booster-"+v+".img")
	}
	// kernel-install puts it in a directory named after the machine id.
	boot := t.list("boot")
	for _, dir := range boot[:min(len(boot), maxCandidates)] {
		names = append(names, "boot/"+dir+"/"+c.Version+"/initrd")
	}
	plain := []string{"boot/initrd", "boot/initrd.img", "boot/initramfs.img", "boot/initramfs-linux.img"}
	if c.preferred {
		return append(plain, names...)
	}
	return append(names, plain...)
}

// findInitramfs sets c.Initramfs. If there is only an initramfs for another kernel, it returns that one and
// its version. The version comes from the initramfs's content, or else from its name. If the kernel's own
// version is still unknown, it is set to the initramfs's.
func (c *candidate) findInitramfs(t tree) (mismatched, itsVersion string) {
	for _, name := range c.initramfsNames(t) {
		file := t.file(name)
		if file == "" {
			continue
		}
		madeFor := t.initramfs(file).versions
		if m := initramfsName.FindStringSubmatch(file); len(madeFor) == 0 && m != nil && m[1] != c.label {
			madeFor = m[1:]
		}
		if c.Version == "" && len(madeFor) > 0 {
			c.Version = madeFor[0]
		}
		if len(madeFor) == 0 || slices.Contains(madeFor, c.Version) {
			c.Initramfs = file
			return "", ""
		}
		mismatched, itsVersion = file, madeFor[0]
	}
	for _, name := range t.list("boot") {
		if m := initramfsName.FindStringSubmatch(name); mismatched == "" && m != nil && m[1] != c.Version && t.file("boot/"+name) != "" {
			mismatched, itsVersion = "boot/"+name, m[1]
		}
	}
	return mismatched, itsVersion
}

func findUKI(t tree) string {
	dirs := []string{"boot/EFI/Linux", "boot/efi/EFI/Linux", "efi/EFI/Linux"}
	for _, version := range moduleVersions(t) {
		dirs = append(dirs, moduleDir(t, version))
	}
	for _, dir := range append(dirs, "boot") {
		for _, name := range t.list(dir) {
			file := t.file(dir + "/" + name)
			if file != "" && strings.HasSuffix(name, ".efi") && (dir != "boot" || readKernelHeader(t.head(file, kernelHead)).unified) {
				return file
			}
		}
	}
	return ""
}

func ukiFault(file string) Fault {
	return faultf(reason.UnifiedKernel, "/%s is a unified kernel image (UKI), which is not supported: ship the kernel and the initramfs as separate files", file)
}

// compareVersions orders kernel versions, with a release after its release candidates.
func compareVersions(a, b string) int {
	x, y := kernelRelease.FindStringSubmatch(a), kernelRelease.FindStringSubmatch(b)
	if x == nil || y == nil {
		return order.Compare(a, b)
	}
	release := order.Compare(x[1]+cmp.Or(x[2], ".0"), y[1]+cmp.Or(y[2], ".0"))
	return cmp.Or(release, cmp.Compare(min(len(y[3]), 1), min(len(x[3]), 1)), order.Compare(a, b))
}
