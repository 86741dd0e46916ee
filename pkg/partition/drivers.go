package partition

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// Driver is a kernel module that a device on the way to a disk is bound to.
type Driver struct{ Module, Modalias string }

// Drivers lists the modules that a kernel needs to reach the disk as the running kernel does. For multipath, one
// path is enough. It lists nothing for an image file, or for an offline USB disk, which may be meant for another
// machine.
func (d *Disk) Drivers() []Driver {
	if d.sysfs == "" {
		return nil
	}
	paths := pathsTo(sysfs.Disks, d.sysfs)
	if len(paths) == 0 || d.access != Online && isOnUSB(paths[0]) {
		return nil
	}
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	builtIn, _ := os.ReadFile("/lib/modules/" + unix.ByteSliceToString(name.Release[:]) + "/modules.builtin")
	return driversOf(paths[0], strings.ReplaceAll(string(builtIn), "-", "_"))
}

// driversOf walks up from a block device in sysfs. It leaves out drivers that cannot be
// modules, which are neither loaded nor in the list of built-in ones.
func driversOf(dir sysfs.Dir, builtIn string) (drivers []Driver) {
	// A namespace that the kernel's own NVMe multipath joins has its controllers beside it.
	if controllers := dir.Parent().Glob("nvme*/device"); strings.Contains(string(dir), "/nvme-subsystem/") && len(controllers) > 0 {
		dir, _ = controllers[0].Parent().Resolve()
	}
	for ; len(dir) > 1; dir = dir.Parent() {
		module, ok := dir.Module()
		name := module.Name()
		known := slices.ContainsFunc(drivers, func(d Driver) bool { return d.Module == name })
		if ok && !known && (module.Read("initstate") != "" || strings.Contains(builtIn, "/"+name+".ko")) {
			drivers = append(drivers, Driver{name, dir.Read("modalias")})
		}
	}
	return drivers
}
