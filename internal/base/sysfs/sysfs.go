// Package sysfs reads what the kernel says about devices in /sys.
//
// A device may vanish at any moment, and most attributes exist only for some
// devices. So whatever cannot be read counts as absent.
package sysfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Dir is a directory in sysfs, usually that of a device.
type Dir string

// These have a link to each device of their kind.
const (
	Disks              Dir = "/sys/block"
	DisksAndPartitions Dir = "/sys/class/block"
	NetworkLinks       Dir = "/sys/class/net"
)

// BlockDevice gives the link to the directory of the block device with that number.
func BlockDevice(number uint64) Dir {
	return Dir(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
}

// Loops lists the loop devices.
func Loops() []Dir { return Disks.Glob("loop*") }

// Join gives a path below d.
func (d Dir) Join(name string) Dir { return d + "/" + Dir(name) }

// Name is the kernel's name for the device, if d is resolved.
func (d Dir) Name() string { return filepath.Base(string(d)) }

// Parent is the directory above d. For a resolved partition that is its disk.
func (d Dir) Parent() Dir { return Dir(filepath.Dir(string(d))) }

// Node is the device's path in /dev. sysfs writes a slash in a name as "!".
func (d Dir) Node() string { return "/dev/" + strings.ReplaceAll(d.Name(), "!", "/") }

// Resolve follows the links in d.
func (d Dir) Resolve() (Dir, error) {
	target, err := filepath.EvalSymlinks(string(d))
	return Dir(target), err
}

// Has reports whether d has a file or directory of that name.
func (d Dir) Has(name string) bool {
	_, err := os.Stat(string(d.Join(name)))
	return err == nil
}

// Read gives the value of an attribute, or "".
func (d Dir) Read(attribute string) string {
	value, _ := os.ReadFile(string(d.Join(attribute)))
	return strings.TrimSpace(string(value))
}

// Glob lists the paths below d that match the pattern.
func (d Dir) Glob(pattern string) (found []Dir) {
	paths, _ := filepath.Glob(string(d.Join(pattern)))
	for _, path := range paths {
		found = append(found, Dir(path))
	}
	return found
}

// Links resolves each entry of d.
func (d Dir) Links() (found []Dir) {
	entries, _ := os.ReadDir(string(d))
	for _, e := range entries {
		if target, err := d.Join(e.Name()).Resolve(); err == nil {
			found = append(found, target)
		}
	}
	return found
}

// Holders lists the devices that are built on this one, such as a RAID array.
func (d Dir) Holders() []Dir { return d.Join("holders").Links() }

// Members lists the devices that this one is built on.
func (d Dir) Members() []Dir { return d.Join("slaves").Links() }

// IsPartition reports whether the kernel has found the device in a partition table.
func (d Dir) IsPartition() bool { return d.Read("partition") != "" }

// Partitions lists those of a disk.
func (d Dir) Partitions() (found []Dir) {
	for _, attribute := range d.Glob("*/partition") {
		found = append(found, attribute.Parent())
	}
	return found
}

// Module gives the directory of the kernel module that drives the device.
func (d Dir) Module() (module Dir, ok bool) {
	module, err := d.Join("driver/module").Resolve()
	return module, err == nil
}
