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

// Resolve gives the multipath map if path is one of the paths to its disk, and else
// path. That is the device which Open uses, unless it opens the disk Online.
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

// pathsTo lists the devices that lead to the same disk as a map or a plain device does.
// No map need have joined them: the initramfs may have no multipath, or a path come late.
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

// A vendor's own text, such as t10.ATA..., is not assigned by anybody and may repeat.
var assignedWWID = regexp.MustCompile(`^(naa|eui|uuid)\..*[1-9a-f]`)

// identity is the same for two paths to a disk, and is "" where that cannot be told. USB
// enclosures and some NVMe drives give every unit of a model one WWID, and a clone on such
// a twin must not pass for a path.
func identity(dir sysfs.Dir) string {
	wwid := cmp.Or(dir.Read("wwid"), dir.Read("device/wwid"))
	if !assignedWWID.MatchString(wwid) || isOnUSB(dir) {
		return ""
	}
	return strings.Join([]string{wwid, dir.Read("device/serial"), dir.Read("device/vpd_pg80"), dir.Read("size")}, "\n")
}

func isOnUSB(dir sysfs.Dir) bool { return strings.Contains(string(dir), "/usb") }

// nodeOf names the device in /dev, as its owner knows it where udev has made that link.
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
