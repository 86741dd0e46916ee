package partition

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// device names a block device for the partition: the kernel's own where it has
// one, so that the kernel sees who else uses it, and else a loop device.
func (d *Disk) device(name Name) (string, error) {
	p, ok := d.Find(name)
	if !ok {
		return "", fmt.Errorf("%s has no partition %q", d.path, name)
	}
	if loop := d.loops[name]; loop != nil {
		return loop.Name(), nil
	}
	if dir := d.kernelPartition(p); dir != "" {
		// A reader prefers a read-only loop device. But if the partition is mounted, it must use the same device.
		if node := dir.Node(); d.access != Look || blockdev.InUse(node) {
			return node, nil
		}
	}
	if d.access == Online {
		return "", fmt.Errorf("the kernel shows no device for partition %q of %s", name, d.path)
	}
	loop, err := blockdev.Loop(d.file, p.Start, p.Size, d.sector)
	if err != nil {
		return "", fmt.Errorf("attach partition %q of %s to a loop device: %w", name, d.path, err)
	}
	d.loops[name] = loop
	return loop.Name(), nil
}

// kernelPartition gives the directory in sysfs of the kernel's device for p, or "".
func (d *Disk) kernelPartition(p Partition) sysfs.Dir {
	for dir, start := range d.kernelPartitions() {
		// sysfs and device-mapper count in 512 bytes, whatever the sector size.
		if start != strconv.FormatInt(p.Start/512, 10) {
			continue
		}
		if d.access != Online && dir.Read("size") != strconv.FormatInt(p.Size/512, 10) {
			continue
		}
		if _, err := os.Stat(dir.Node()); err == nil {
			return dir
		}
	}
	return ""
}

// kernelPartitions gives the first sector of each, by its directory in sysfs.
func (d *Disk) kernelPartitions() map[sysfs.Dir]string {
	if d.sysfs == "" {
		return nil
	}
	starts := map[sysfs.Dir]string{}
	for _, dir := range d.sysfs.Partitions() {
		starts[dir] = dir.Read("start")
	}
	for _, dir := range d.mapPartitions() {
		if _, start, err := linearTable(dir); err == nil {
			starts[dir] = start
		}
	}
	return starts
}

// forgetPartitions asks the kernel to reread a new table. Failure is harmless, because a loop device is used for
// each partition that the kernel has wrong.
func (d *Disk) forgetPartitions() {
	if d.sysfs == "" {
		return
	}
	_ = unix.IoctlSetInt(int(d.file.Fd()), unix.BLKRRPART, 0)
	for _, dir := range d.mapPartitions() {
		_ = removeMapPartition(dir)
	}
}
