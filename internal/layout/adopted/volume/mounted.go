package volume

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/sysfs"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Mounted is a filesystem of the running system.
type Mounted struct {
	Device
	// Point is where it is mounted, and Options are the filesystem's own.
	Point   string
	Options []string
	// OrphanFile is set for an ext4 that e2fsck knows only from version 1.47 on.
	OrphanFile bool
	Stack
}

// Stack is what lies between a filesystem and the disks.
type Stack struct {
	// Modules and Programs are what an initramfs needs to assemble it.
	Modules, Programs []string
	// Mapping is the name of its LVM volume in /dev/mapper, or "".
	Mapping string
	// Unsupported names a layer that osupgrade cannot boot from, or is "".
	Unsupported string
	disks       []string
}

// At describes the filesystem that holds a path.
func At(path string) (m Mounted, err error) {
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return m, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return m, err
	}
	var found *mountinfo.Info
	for _, mount := range mounts {
		if subpath.Within(path, mount.Mountpoint) && (found == nil || len(mount.Mountpoint) >= len(found.Mountpoint)) {
			found = mount
		}
	}
	if found == nil {
		return m, fmt.Errorf("%s is on no mount that can be seen from here, as in a chroot", path)
	}
	return describe(found)
}

func describe(mount *mountinfo.Info) (Mounted, error) {
	m := Mounted{Point: mount.Mountpoint, Options: strings.Split(mount.VFSOptions, ",")}
	number := unix.Mkdev(uint32(mount.Major), uint32(mount.Minor))
	// btrfs hides its device behind an anonymous number.
	if st := (unix.Stat_t{}); mount.FSType == "btrfs" && unix.Stat(mount.Source, &st) == nil {
		number = st.Rdev
	}
	dir, err := sysfs.BlockDevice(number).Resolve()
	if err != nil {
		return m, fmt.Errorf("%s is of type %s, and on no block device", m.Point, mount.FSType)
	}
	super, err := readSuperblock(dir.Node())
	switch {
	case err != nil:
		return m, err
	case super.fsType == "":
		return m, fmt.Errorf("%s is of type %s", m.Point, mount.FSType)
	case mount.Root != "/" && super.fsType != "btrfs":
		return m, fmt.Errorf("%s is only the directory %s of a filesystem", m.Point, mount.Root)
	}
	m.Device = Device{Volume{Type: super.fsType, UUID: super.uuid, Kind: kindOf(dir), Subvolume: mount.Root[1:]}, dir.Node()}
	if m.OrphanFile = super.orphanFile; m.Kind == LVM {
		m.Mapping = dir.Read("dm/name")
	}
	m.descend(dir)
	return m, nil
}

func (s *Stack) descend(dir sysfs.Dir) {
	if dir.IsPartition() {
		dir = dir.Parent()
	}
	below := dir.Members()
	switch uuid, level := dir.Read("dm/uuid"), dir.Read("md/level"); {
	case strings.HasSuffix(uuid, "-tpool"), strings.HasPrefix(uuid, "LVM-") && strings.Contains(dir.Read("dm/name"), "_rimage_"):
		s.Unsupported = "a thin or mirrored LVM volume"
	case strings.HasPrefix(uuid, "LVM-"):
		s.need("dm_mod", "lvm")
	case strings.HasPrefix(uuid, "CRYPT-"):
		s.Unsupported = "an encrypted volume"
	case dir.Read("dm/name") != "":
		s.Unsupported = "multipath or another device-mapper volume"
	case slices.Contains([]string{"raid4", "raid5", "raid6"}, level):
		s.need("raid456", "mdadm")
	case level != "":
		s.need(level, "mdadm")
	case len(dir.Join("device").Links()) == 0:
		s.Unsupported = "the device " + dir.Name() + ", which is no disk"
	default:
		s.disks = append(s.disks, dir.Node())
	}
	for _, lower := range below {
		s.descend(lower)
	}
}

func (s *Stack) need(module, program string) {
	if !slices.Contains(s.Modules, module) {
		s.Modules = append(s.Modules, module)
	}
	if !slices.Contains(s.Programs, program) {
		s.Programs = append(s.Programs, program)
	}
}

// Drivers lists what a kernel needs to reach the filesystem as this one does.
func (s Stack) Drivers() (drivers []partition.Driver) {
	for _, module := range s.Modules {
		drivers = append(drivers, partition.Driver{Module: module})
	}
	for _, path := range s.disks {
		disk, err := partition.Open(path, partition.Look)
		if err != nil {
			continue // the trial finds out
		}
		for _, d := range disk.Drivers() {
			if !slices.ContainsFunc(drivers, func(known partition.Driver) bool { return known.Module == d.Module }) {
				drivers = append(drivers, d)
			}
		}
		_ = disk.Close() // it was only read
	}
	return drivers
}

func kindOf(dir sysfs.Dir) Kind {
	switch {
	case strings.HasPrefix(dir.Read("dm/uuid"), "LVM-"):
		return LVM
	case dir.Read("md/level") != "", dir.IsPartition() && dir.Parent().Read("md/level") != "":
		return RAID
	}
	return Partition
}
