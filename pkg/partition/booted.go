package partition

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// Booted names the disk that holds the running root filesystem: its multipath map, if
// the root was mounted through one.
func Booted() (string, error) {
	var st unix.Stat_t
	if err := unix.Stat("/", &st); err != nil {
		return "", fmt.Errorf("stat /: %w", err)
	}
	device := st.Dev
	if unix.Major(device) == 0 {
		// btrfs hides its device behind an anonymous number.
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != "/", false })
		if err != nil {
			return "", err
		}
		if len(mounts) == 0 || unix.Stat(mounts[len(mounts)-1].Source, &st) != nil {
			return "", errors.New("the root filesystem is not on a block device")
		}
		device = st.Rdev
	}
	dir, err := sysfs.BlockDevice(device).Resolve()
	if below := dir.Members(); isMapPartition(dir) && len(below) == 1 {
		return nodeOf(below[0]), nil
	}
	if err != nil || !dir.IsPartition() {
		return "", errors.New("the root filesystem is not on a partition; encrypted or mirrored disks are not supported")
	}
	return dir.Parent().Node(), nil
}

// Neither firmware nor an initramfs sees these devices, so a clone on one cannot be
// booted.
var unbootableDisks = []string{"loop", "dm-", "md", "ram", "zram", "sr", "fd", "nbd", "rbd", "drbd"}

// Clones lists the other attached disks that share a partition UUID with this one. While there is one, either of
// them may boot. Another multipath path to this same disk is not a clone.
func (d *Disk) Clones() []string {
	var own []sysfs.Dir
	var clones []string
	if d.sysfs != "" {
		own = pathsTo(sysfs.Disks, d.sysfs)
	}
	for _, dir := range sysfs.Disks.Links() {
		unbootable := slices.ContainsFunc(unbootableDisks, func(prefix string) bool { return strings.HasPrefix(dir.Name(), prefix) })
		if !unbootable && !slices.Contains(own, dir) && d.sharesUUID(nodeOf(dir)) {
			clones = append(clones, nodeOf(dir))
		}
	}
	return clones
}

func (d *Disk) sharesUUID(path string) bool {
	// Open the path itself. A multipath map that has lost all its paths may block a read for ever.
	other, err := open(path, Look)
	if err != nil {
		// Firmware cannot boot what cannot be read, and an empty card reader or a
		// standby path to a SAN must not stop every upgrade.
		return false
	}
	defer other.Close()
	for name := range numbers {
		ours, ok := d.Find(name)
		if theirs, _ := other.Find(name); ok && ours.UUID == theirs.UUID {
			return true
		}
	}
	return false
}
