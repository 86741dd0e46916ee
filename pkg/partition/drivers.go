package partition

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Driver is a kernel module that a device on the way to a disk is bound to.
type Driver struct{ Module, Modalias string }

// Drivers lists what a kernel needs to reach the disk as this one does, and nothing for an
// image file. Of several paths one is enough. A disk on USB that is not the running system
// may be bound for another machine, so it has none either.
func (d *Disk) Drivers() []Driver {
	if d.sysfs == "" {
		return nil
	}
	paths := pathsTo(allDisks, d.sysfs)
	if len(paths) == 0 || d.access != Online && strings.Contains(paths[0], "/usb") {
		return nil
	}
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	builtIn, _ := os.ReadFile("/lib/modules/" + unix.ByteSliceToString(name.Release[:]) + "/modules.builtin")
	return driversOf(paths[0], strings.ReplaceAll(string(builtIn), "-", "_"))
}

// driversOf walks up from a block device in sysfs. It leaves out drivers that cannot be
// modules, which are neither loaded nor in the list of built-in ones.
func driversOf(dir, builtIn string) (drivers []Driver) {
	// A namespace that the kernel's own NVMe multipath joins has its controllers beside it.
	if controllers, _ := filepath.Glob(filepath.Dir(dir) + "/nvme*/device"); strings.Contains(dir, "/nvme-subsystem/") && len(controllers) > 0 {
		dir, _ = filepath.EvalSymlinks(filepath.Dir(controllers[0]))
	}
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		module, err := filepath.EvalSymlinks(dir + "/driver/module")
		name := filepath.Base(module)
		known := slices.ContainsFunc(drivers, func(d Driver) bool { return d.Module == name })
		if err == nil && !known && (readSysfs(module, "initstate") != "" || strings.Contains(builtIn, "/"+name+".ko")) {
			drivers = append(drivers, Driver{name, readSysfs(dir, "modalias")})
		}
	}
	return drivers
}
