package partition

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// awaitUnused waits briefly for udev, or the remains of a killed run, to release the disk.
func (d *Disk) awaitUnused() error {
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		use := d.busyReason()
		if use == "" {
			return nil
		}
		if time.Since(start) > 2*time.Second {
			return fault.Failed.Errorf(reason.DiskInUse, "%s is in use: %s", d.path, use)
		}
	}
}

const isClaimed = "is mounted, or part of a RAID or encrypted volume; release it, or leave out --disk if it is the running system"

// claimed names a device through which the disk is in use, or is "".
func (d *Disk) claimed() string {
	devices := []string{d.path}
	// A multipath map holds its paths open, and its partitions hold the map, even with nothing mounted.
	if holders := d.sysfs.Holders(); isMap(d.sysfs) && len(holders) > 0 {
		devices = nil
		for _, dir := range holders {
			if !isMapPartition(dir) {
				return d.path
			}
			devices = append(devices, nodeOf(dir))
		}
	}
	for _, dir := range pathsTo(sysfs.Disks, d.sysfs) {
		if !slices.ContainsFunc(dir.Holders(), isMap) {
			devices = append(devices, nodeOf(dir))
		}
	}
	for _, device := range devices {
		// The kernel refuses this while the device or any partition of it is claimed.
		if blockdev.InUse(device) {
			return device
		}
	}
	return ""
}

func (d *Disk) busyReason() string {
	if d.sysfs != "" {
		if device := d.claimed(); device == d.path {
			return "it " + isClaimed
		} else if device != "" {
			return device + ", on the same disk, " + isClaimed
		}
	}
	// QEMU marks the images of a running guest with locks on these bytes.
	span := unix.Flock_t{Type: unix.F_WRLCK, Start: 100, Len: 200}
	if unix.FcntlFlock(d.file.Fd(), unix.F_OFD_GETLK, &span) == nil && span.Type != unix.F_UNLCK {
		return "a virtual machine has it open; shut that down first"
	}
	self, err := d.file.Stat()
	if err != nil {
		return err.Error()
	}
	for _, dir := range sysfs.Loops() {
		backing, err := os.Stat(dir.Read("loop/backing_file"))
		// Our own readers use devices that are read-only and detach themselves.
		reader := dir.Read("ro") == "1" && dir.Read("loop/autoclear") == "1"
		if err == nil && os.SameFile(self, backing) && !reader {
			return "it is attached to " + dir.Node() + "; unmount and detach that first"
		}
	}
	return ""
}

// Claim keeps a partition from being mounted, for a write through File. It fails if it is mounted.
func (d *Disk) Claim(name Name) (release func(), err error) {
	p, _ := d.Find(name)
	dir := d.kernelPartition(p)
	if dir == "" {
		return func() {}, nil
	}
	f, err := os.OpenFile(nodeOf(dir), os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%s is mounted: unmount it, and run osupgrade repair", nodeOf(dir))
	} else if err != nil {
		return nil, err
	}
	// The partition has a cache of its own, and an earlier mount may have written through that.
	_ = unix.Fadvise(int(d.file.Fd()), p.Start, p.Size, unix.FADV_DONTNEED)
	return func() {
		_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
		_ = f.Close()
	}, nil
}
