package adopted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
)

// Open is a Layout with what was mounted for it.
type Open struct {
	Layout
	closers []func() error
}

// Close unmounts that.
func (o *Open) Close() (err error) {
	for _, close := range slices.Backward(o.closers) {
		err = errors.Join(err, close())
	}
	o.closers = nil
	return err
}

func (o *Open) mount(device volume.Device, access volume.Access) (string, error) {
	if access == volume.Write && device.Type != "btrfs" && o.EFI == "" && device.InUse() {
		return "", fault.Failed.Errorf(reason.DiskInUse, "%s is mounted: unmount it, or leave out --disk on the running system", device.Path)
	}
	mount, err := device.Mount(access)
	if err != nil {
		return "", err
	}
	o.closers = append(o.closers, mount.Close)
	return blockdev.Path(mount), nil
}

// mountRest finds /boot and the ESP. One that is at a usual place below the root is used there.
func (o *Open) mountRest(devices func() volume.Devices, access volume.Access) (err error) {
	find := func(v volume.Volume, usual ...string) (string, error) {
		for _, dir := range usual {
			dir = filepath.Join(o.RootDir, dir)
			if m, err := volume.At(dir); err == nil && o.EFI != "" && m.Point == dir && m.UUID == v.UUID {
				return dir, nil
			}
		}
		device, err := devices().Find(v)
		if err != nil {
			return "", fault.Failed.Errorf(reason.BootUnusable, "%w: attach its disk, and activate its LVM or RAID", err)
		}
		return o.mount(device, access)
	}
	if o.BootDir = filepath.Join(o.RootDir, "boot"); o.Boot != nil {
		o.BootDir, err = find(*o.Boot, "boot")
	}
	if err == nil && o.ESP != nil {
		o.ESPDir, err = find(*o.ESP, slices.Concat(espPoints, []string{NodeESP})...)
	}
	return err
}

// espPoints are where distributions mount the ESP.
var espPoints = []string{"boot/efi", "efi"}

// NodeESP is where a node mounts it, as seen from the machine's root.
const NodeESP = "../esp"

const runningEFI = "/sys/firmware/efi"

// Running opens this machine, whose own root is at that path. It fails with fs.ErrNotExist unless it is adopted.
func Running(root string) (*Open, error) {
	r, err := Load(root)
	if err != nil {
		return nil, err
	}
	o := &Open{Layout: Layout{Record: r, RootDir: root, EFI: runningEFI}}
	if err := o.mountRest(volume.Attached, volume.Write); err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

// OnDisk opens the adopted machine whose root is on a block device or in an image file. It fails
// with fs.ErrNotExist if there is none, and has then written nothing.
func OnDisk(path string, access volume.Access) (_ *Open, err error) {
	r, err := findRecord(path)
	if err != nil {
		return nil, err
	}
	disk, err := volume.OpenDisk(path, access)
	if err != nil {
		return nil, err
	}
	o := &Open{Layout: Layout{Record: r}, closers: []func() error{disk.Close}}
	if err := o.mountAll(disk.Own, func() volume.Devices { return o.candidates(disk) }, access); err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

// mountAll is for a machine that does not run. It finds the root among the first devices.
func (o *Open) mountAll(devices volume.Devices, forRest func() volume.Devices, access volume.Access) error {
	root, err := devices.Find(o.Root)
	if err != nil {
		return err
	}
	if o.RootDir, err = o.mount(root, access); err != nil {
		return err
	}
	// Only now has the journal been replayed.
	if o.Record, err = Load(o.RootDir); err != nil {
		return err
	}
	return o.mountRest(forRest, access)
}

// candidates has the disk's own devices, or all if the machine has more disks than that one.
func (o *Open) candidates(disk *volume.Disk) volume.Devices {
	for _, v := range []*volume.Volume{o.Boot, o.ESP} {
		if v != nil && disk.Block {
			if _, err := disk.Own.Find(*v); err != nil {
				return volume.Attached()
			}
		}
	}
	return disk.Own
}

func findRecord(path string) (Record, error) {
	disk, err := volume.OpenDisk(path, volume.Look)
	if err != nil {
		return Record{}, fmt.Errorf("%w: %w", fs.ErrNotExist, err)
	}
	defer disk.Close()
	for _, device := range disk.Own {
		if r, err := recordOn(device); !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return Record{}, fs.ErrNotExist
}

// rootsInBtrfs are where distributions put the root's subvolume. Its snapshots have the record too.
var rootsInBtrfs = []string{"*", "*/*", "*/.snapshots/*/snapshot"}

func recordOn(device volume.Device) (Record, error) {
	mount, err := device.Mount(volume.Look)
	if err != nil || device.Type == "vfat" {
		return Record{}, errors.Join(fs.ErrNotExist, closeIfOpen(mount))
	}
	defer mount.Close()
	top, found := blockdev.Path(mount), []string{recordFile}
	for i := 0; i < len(rootsInBtrfs) && device.Type == "btrfs"; i++ {
		more, _ := fs.Glob(os.DirFS(top), rootsInBtrfs[i]+"/"+recordFile)
		found = append(found, more...)
	}
	for _, name := range found {
		subvolume := strings.TrimSuffix(strings.TrimSuffix(name, recordFile), "/")
		if r, err := Load(filepath.Join(top, subvolume)); err == nil && r.Root.Subvolume == subvolume || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return Record{}, fs.ErrNotExist
}

func closeIfOpen(f *os.File) error {
	if f == nil {
		return nil
	}
	return f.Close()
}
