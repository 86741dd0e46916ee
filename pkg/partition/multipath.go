package partition

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The functions here take and give a block device as its directory in sysfs.

const allDisks = "/sys/block"

// multipath and kpartx mark their device-mapper devices by the start of the UUID.
var mapPartitionUUID = regexp.MustCompile(`^part\d+-mpath-`)

func isMap(dir string) bool          { return strings.HasPrefix(readSysfs(dir, "dm/uuid"), "mpath-") }
func isMapPartition(dir string) bool { return mapPartitionUUID.MatchString(readSysfs(dir, "dm/uuid")) }

// Resolve gives the multipath map if path is one of the paths to its disk, and else
// path. That is the device which Open uses, unless it opens the disk Online.
func Resolve(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return path
	}
	dir := sysfsOf(st.Rdev)
	if found := mapOf(allDisks, dir); found != "" && !isMap(dir) {
		return nodeOf(found)
	}
	return path
}

// mapOf gives the multipath map that leads to the same disk, or "".
func mapOf(disks, dir string) string {
	for _, path := range pathsTo(disks, dir) {
		holders := linked(path, "holders")
		if i := slices.IndexFunc(holders, isMap); i >= 0 {
			return holders[i]
		}
	}
	return ""
}

// pathsTo lists the devices that lead to the same disk as a map or a plain device does.
// No map need have joined them: the initramfs may have no multipath, or a path come late.
func pathsTo(disks, dir string) []string {
	self, _ := filepath.EvalSymlinks(dir)
	paths := []string{self}
	if isMap(dir) {
		paths = linked(dir, "slaves")
	}
	var ids []string
	for _, path := range paths {
		ids = append(ids, identity(path))
	}
	for _, other := range linked(disks, ".") {
		if id := identity(other); id != "" && slices.Contains(ids, id) && !slices.Contains(paths, other) {
			paths = append(paths, other)
		}
	}
	return paths
}

// A vendor's own text, such as t10.ATA..., is not assigned by anybody and may repeat.
var assignedWWID = regexp.MustCompile(`^(naa|eui|uuid)\..*[1-9a-f]`)

// identity is the same for two paths to a disk, and is "" where that cannot be told. USB
// enclosures and some NVMe drives give every unit of a model one WWID, and a clone on such
// a twin must not pass for a path.
func identity(dir string) string {
	wwid := cmp.Or(readSysfs(dir, "wwid"), readSysfs(dir, "device/wwid"))
	if !assignedWWID.MatchString(wwid) || strings.Contains(dir, "/usb") {
		return ""
	}
	return strings.Join([]string{wwid, readSysfs(dir, "device/serial"), readSysfs(dir, "device/vpd_pg80"), readSysfs(dir, "size")}, "\n")
}

// linked follows the links in a directory such as holders or slaves.
func linked(dir, name string) []string {
	entries, _ := os.ReadDir(dir + "/" + name)
	var found []string
	for _, e := range entries {
		if target, err := filepath.EvalSymlinks(dir + "/" + name + "/" + e.Name()); err == nil {
			found = append(found, target)
		}
	}
	return found
}

// nodeOf names the device in /dev, as its owner knows it where udev has made that link.
func nodeOf(dir string) string {
	node := filepath.Join("/dev", filepath.Base(dir))
	named := filepath.Join("/dev/mapper", readSysfs(dir, "dm/name"))
	if target, _ := filepath.EvalSymlinks(named); target == node {
		return named
	}
	return node
}

// mapPartitions lists the devices that kpartx has made, since the kernel reads no
// partition table on a map.
func (d *Disk) mapPartitions() []string {
	return slices.DeleteFunc(linked(d.sysfs, "holders"), func(dir string) bool { return !isMapPartition(dir) })
}
