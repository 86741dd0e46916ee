// Package judge decides whether a tree of files can boot, and if not, says what it is instead.
//
// It refuses a tree only on evidence: a part is missing or empty, or its content shows that it is for another
// kernel or processor. A format that it does not know passes, and the trial boot tests it.
package judge

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/family"
)

// MaxLabel bounds, in bytes, each version and name that a node records of an image.
const MaxLabel = 256

// Fault is one reason why a tree cannot boot.
type Fault struct {
	Reason  reason.Code
	Message string
}

func faultf(code reason.Code, format string, args ...any) Fault {
	return Fault{code, text.Line(fmt.Sprintf(format, args...))}
}

// Report is what a tree holds. Paths are relative to its root, and have no links.
type Report struct {
	Name, ID, Version string
	Kernel            Kernel
	Init              string
	SELinuxEnforcing  bool
	// CannotMount lists "ext4" or "btrfs" if the kernel could not mount a root of that type.
	CannotMount []string
	Drivers     Drivers
	// Family is a name in package family's table, or "".
	Family string
	// KernelArgs are those that the image's own files ask for.
	KernelArgs []string

	// Faults is empty if the tree can boot.
	Faults []Fault
	// HasKernel is true even for a kernel with faults.
	HasKernel bool
	// Carried is the ISO or disk image in a tree with no kernel, if it has one.
	Carried *Payload
}

// Tree judges fsys, which must implement fs.ReadLinkFS, for the processor arch, a GOARCH value.
// It returns an error, and no verdict, if a file could not be read. For a scanned tree, h must
// be the Heads that the scan used.
func (h *Heads) Tree(fsys fs.FS, arch string) (Report, error) {
	recorder := &errorRecordingFS{FS: fsys}
	t := newTree(recorder, h)
	var r Report
	r.findKernel(t, arch)
	r.findInit(t, arch)
	r.readRelease(t)
	r.checkLengths()
	r.findTools(t)
	r.checkMounts(t)
	its := family.Of(t.exists)
	r.Family = its.Name
	r.readKernelArgs(t, arch, its)
	r.SELinuxEnforcing = strings.EqualFold(t.variables("etc/selinux/config")["SELINUX"], "enforcing")
	if !r.HasKernel {
		r.Carried = largestPayload(t)
	}
	return r, recorder.err
}

func (r *Report) add(code reason.Code, format string, args ...any) {
	r.Faults = append(r.Faults, faultf(code, format, args...))
}

func (r *Report) findInit(t tree, arch string) {
	r.Init = t.file("usr/lib/systemd/systemd", "lib/systemd/systemd")
	if r.Init == "" {
		if other := otherInit(t); other != "" {
			r.add(reason.UnsupportedInit, "its init is %s, and only systemd is supported: install systemd", other)
		} else {
			r.add(reason.NoSystemd, "no systemd at /usr/lib/systemd/systemd: install the systemd package")
		}
		return
	}
	if built := programArch(t.head(r.Init, programHead)); built != "" && built != arch {
		r.add(reason.WrongPlatform, "its systemd is built for %s, not for %s", built, arch)
	}
	if !t.executable(r.Init) {
		r.add(reason.NoSystemd, "/%s is not executable", r.Init)
	}
	r.checkInterpreters(t)
}

func otherInit(t tree) string {
	init := t.program("init")
	for _, known := range [][2]string{
		{"openrc", "OpenRC"}, {"runit", "runit"}, {"s6-svscan", "s6"}, {"dinit", "dinit"},
	} {
		if t.program(known[0]) != "" {
			return known[1]
		}
	}
	switch {
	case init == "":
		return ""
	case path.Base(init) == "busybox":
		return "BusyBox"
	case t.file("etc/inittab") != "":
		return "SysV init"
	}
	return "/" + init
}

func (r *Report) checkLengths() {
	for _, label := range []struct{ what, value string }{
		{"ID in os-release", r.ID}, {"version in os-release", r.Version}, {"kernel's version", r.Kernel.Version},
	} {
		if len(label.value) > MaxLabel {
			r.add(reason.Limit, "its %s has %d bytes, past the limit of %d: shorten it", label.what, len(label.value), MaxLabel)
		}
	}
}

func (r *Report) findTools(t tree) {
	var missing []string
	for _, names := range [][]string{{"mke2fs", "mkfs.ext4"}, {"e2fsck", "fsck.ext4"}} {
		if t.program(names...) == "" {
			missing = append(missing, names[0])
		}
	}
	if len(missing) > 0 {
		r.add(reason.NoE2fsprogs, "no %s, which the node needs for its next upgrade: install e2fsprogs", strings.Join(missing, " or "))
	}
}

// checkMounts refuses an fstab that puts /, /usr or /var on an encrypted or mirrored disk.
// Other mount points may be anywhere.
func (r *Report) checkMounts(t tree) {
	encrypted := map[string]bool{}
	for _, line := range t.lines("etc/crypttab") {
		encrypted["/dev/mapper/"+strings.Fields(line)[0]] = true
	}
	for _, m := range t.fstab() {
		if !slices.Contains([]string{"/", "/usr", "/var"}, m.Point) {
			continue
		}
		if encrypted[m.Source] {
			r.add(reason.EncryptedDisk, "its /etc/fstab has %s on the encrypted %s, and encrypted disks are not supported: remove that line", m.Point, m.Source)
		} else if strings.HasPrefix(m.Source, "/dev/md") {
			r.add(reason.MirroredDisk, "its /etc/fstab has %s on the RAID %s, and mirrored disks are not supported: remove that line", m.Point, m.Source)
		}
	}
}
