package volume

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/partition"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// Devices is where a volume is looked for.
type Devices []Device

// Attached lists the filesystems of all block devices. It needs no udev.
func Attached() Devices { return devicesIn(sysfs.DisksAndPartitions.Links()) }

// devicesIn passes over the members of an array, which may show its superblock too.
func devicesIn(dirs []sysfs.Dir) (found Devices) {
	for _, dir := range dirs {
		if len(dir.Holders()) == 0 && dir.Read("size") != "0" && !strings.HasPrefix(dir.Name(), "sr") {
			found = found.with(dir.Node(), kindOf(dir))
		}
	}
	return found
}

func (all Devices) with(path string, kind Kind) Devices {
	if super, _ := readSuperblock(path); super.fsType != "" {
		return append(all, Device{Volume{Type: super.fsType, UUID: super.uuid, Kind: kind}, path})
	}
	return all
}

// ErrMissing means that no device has the filesystem.
var ErrMissing = errors.New("is on no device here")

// Find gives the one device that has the volume.
func (all Devices) Find(v Volume) (Device, error) {
	found := slices.DeleteFunc(slices.Clone(all), func(d Device) bool { return d.UUID != v.UUID || d.Kind != v.Kind })
	switch {
	case len(found) == 0:
		return Device{}, fmt.Errorf("the %s filesystem %s, which was on %s, %w", v.Type, v.UUID, v.Kind, ErrMissing)
	case len(found) > 1 && v.Type != "btrfs":
		return Device{}, fault.Failed.Errorf(reason.CloneAttached, "%s and %s have the same filesystem, so either may boot: detach one of them", found[0].Path, found[1].Path)
	}
	return Device{v, found[0].Path}, nil
}

// InUse reports whether the device is mounted anywhere.
func (d Device) InUse() bool { return blockdev.InUse(d.Path) }

// Disk is a block device or an image file that is not the running system.
type Disk struct {
	// Own has the filesystems on it, and on the arrays and LVM volumes that are active on it.
	Own Devices
	// Block is false for an image file.
	Block bool
	files []*os.File
}

// OpenDisk writes nothing.
func OpenDisk(path string, access Access) (*Disk, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	d := &Disk{Block: st.Mode&unix.S_IFMT == unix.S_IFBLK}
	if !d.Block {
		if err := d.attachPartitions(path, access); err != nil {
			return nil, errors.Join(err, d.Close())
		}
		return d, nil
	}
	dir, err := sysfs.BlockDevice(st.Rdev).Resolve()
	d.Own = devicesIn(above(dir))
	return d, err
}

// above lists a device, its partitions, and all that is made of them.
func above(dir sysfs.Dir) []sysfs.Dir {
	dirs := []sysfs.Dir{dir}
	for _, upper := range slices.Concat(dir.Holders(), dir.Partitions()) {
		dirs = append(dirs, above(upper)...)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func (d *Disk) attachPartitions(path string, access Access) error {
	const sector = 512
	image, err := os.OpenFile(path, map[Access]int{Look: os.O_RDONLY, Write: os.O_RDWR}[access], 0)
	if err != nil {
		return err
	}
	defer image.Close()
	table, err := partition.Read(file.New(image, true), sector, sector)
	if err != nil {
		return err
	}
	for _, p := range table.GetPartitions() {
		if p.GetSize() <= 0 {
			continue
		}
		loop, err := blockdev.Loop(image, p.GetStart(), p.GetSize(), sector)
		if err != nil {
			return err
		}
		d.files, d.Own = append(d.files, loop), d.Own.with(loop.Name(), Partition)
	}
	return nil
}

// Close detaches what OpenDisk has attached.
func (d *Disk) Close() (err error) {
	for _, f := range d.files {
		err = errors.Join(err, f.Close())
	}
	return err
}
