package partition

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// multipath and kpartx mark their device-mapper devices by the start of the UUID.
var mapPartitionUUID = regexp.MustCompile(`^part\d+-mpath-`)

func isMap(dir sysfs.Dir) bool          { return strings.HasPrefix(dir.Read("dm/uuid"), "mpath-") }
func isMapPartition(dir sysfs.Dir) bool { return mapPartitionUUID.MatchString(dir.Read("dm/uuid")) }

// Resolve returns the multipath map if path is one of the paths to its disk, and otherwise path. Open uses that
// device, unless it opens the disk Online.
func Resolve(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return path
	}
	dir := sysfs.BlockDevice(st.Rdev)
	if found := mapOf(sysfs.Disks, dir); found != "" && !isMap(dir) {
		return nodeOf(found)
	}
	return path
}

// mapOf gives the multipath map that leads to the same disk, or "".
func mapOf(disks, dir sysfs.Dir) sysfs.Dir {
	for _, path := range pathsTo(disks, dir) {
		holders := path.Holders()
		if i := slices.IndexFunc(holders, isMap); i >= 0 {
			return holders[i]
		}
	}
	return ""
}

// pathsTo lists the devices that lead to the same disk as a multipath map or a plain device. They need not be in a
// map: the initramfs may lack multipath, or a path may have appeared late.
func pathsTo(disks, dir sysfs.Dir) []sysfs.Dir {
	self, _ := dir.Resolve()
	paths := []sysfs.Dir{self}
	if isMap(dir) {
		paths = dir.Members()
	}
	var ids []string
	for _, path := range paths {
		ids = append(ids, identity(path))
	}
	for _, other := range disks.Links() {
		if id := identity(other); id != "" && slices.Contains(ids, id) && !slices.Contains(paths, other) {
			paths = append(paths, other)
		}
	}
	return paths
}

// Only these WWIDs are globally unique. A vendor's own text, such as t10.ATA..., may repeat.
var assignedWWID = regexp.MustCompile(`^(naa|eui|uuid)\..*[1-9a-f]`)

// identity is equal for two paths to one disk, and "" if that cannot be determined. USB enclosures and some NVMe
// drives give every unit of a model the same WWID, and a clone on such a drive must not be mistaken for a path.
func identity(dir sysfs.Dir) string {
	wwid := cmp.Or(dir.Read("wwid"), dir.Read("device/wwid"))
	if !assignedWWID.MatchString(wwid) || isOnUSB(dir) {
		return ""
	}
	return strings.Join([]string{wwid, dir.Read("device/serial"), dir.Read("device/vpd_pg80"), dir.Read("size")}, "\n")
}

func isOnUSB(dir sysfs.Dir) bool { return strings.Contains(string(dir), "/usb") }

// nodeOf returns the device's path in /dev. It prefers the name in /dev/mapper, which people know.
func nodeOf(dir sysfs.Dir) string {
	node := dir.Node()
	named := filepath.Join("/dev/mapper", dir.Read("dm/name"))
	if target, _ := filepath.EvalSymlinks(named); target == node {
		return named
	}
	return node
}

// mapPartitions lists the devices that kpartx has made, since the kernel reads no
// partition table on a map.
func (d *Disk) mapPartitions() []sysfs.Dir {
	return slices.DeleteFunc(d.sysfs.Holders(), func(dir sysfs.Dir) bool { return !isMapPartition(dir) })
}
