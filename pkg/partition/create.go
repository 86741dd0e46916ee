package partition

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	bootSize    = 64 * mib
	minDataSize = 256 * mib
	minSlotSize = 16 * mib
	// The bounds of the default slot.
	smallSlot, largeSlot = 256 * mib, 32 * gib
)

// unfinishedMark sits where the MBR's code goes until an installation is complete, so that
// a second install may overwrite the disk. It begins with the instruction that sends a
// BIOS on to the next disk.
const unfinishedMark = "\xcd\x18osupgrade: unfinished installation"

// Plan describes a disk to make.
type Plan struct {
	// Pool asks for one btrfs partition, as large as two slots, in their place.
	Pool bool
	// SlotSize is in bytes. Zero means a quarter of the disk, within bounds.
	SlotSize int64
}

// Empty reports whether Create would destroy nothing of value.
func (d *Disk) Empty() (bool, error) {
	if unfinished, err := d.unfinished(); err != nil || unfinished {
		return unfinished, err
	}
	// Partition tables, filesystems, LUKS and RAID all put a signature at one end of the disk.
	buf := make([]byte, min(d.size, 4*mib))
	for _, at := range []int64{0, d.size - int64(len(buf))} {
		if _, err := d.file.ReadAt(buf, at); err != nil {
			return false, err
		}
		if slices.ContainsFunc(buf, func(b byte) bool { return b != 0 }) {
			return false, nil
		}
	}
	return true, nil
}

func (d *Disk) unfinished() (bool, error) {
	head, err := d.readSectors(0, d.sector)
	return bytes.HasPrefix(head, []byte(unfinishedMark)), err
}

// Fits gives the size that a slot, or the pool, would have under the plan, or
// an error if it cannot be carried out. It writes nothing.
func (d *Disk) Fits(plan Plan) (int64, error) {
	parts, err := d.planPartitions(plan)
	if err != nil {
		return 0, err
	}
	last := parts[len(parts)-2]
	return int64(last.End-last.Start+1) * d.sector, nil
}

// Create partitions the disk, and destroys what it held. The disk counts as
// unfinished until the boot code is written to its first sector.
//
// Deprecated: It leaves a disk that is not yet a node. Use Install in pkg/node.
func (d *Disk) Create(plan Plan) error {
	parts, err := d.planPartitions(plan)
	if err != nil {
		return err
	}
	head := make([]byte, mib)
	copy(head, unfinishedMark)
	if err := d.writeAt(head, 0); err != nil {
		return err
	}
	if err := d.writeAt(make([]byte, mib), d.size-mib); err != nil {
		return err
	}
	table := &gpt.Table{Partitions: parts, LogicalSectorSize: int(d.sector), PhysicalSectorSize: int(d.sector), ProtectiveMBR: true}
	if err := d.writeTable(table); err != nil {
		return err
	}
	for _, p := range parts {
		if err := d.writeAt(make([]byte, signatureSpan), int64(p.Start)*d.sector); err != nil {
			return err
		}
	}
	if d.sysfs != "" {
		// Where the kernel keeps no partitions for this disk, loop devices serve.
		_ = unix.IoctlSetInt(int(d.file.Fd()), unix.BLKRRPART, 0)
	}
	return nil
}

func (d *Disk) planPartitions(plan Plan) ([]*gpt.Partition, error) {
	slot := plan.SlotSize
	if slot == 0 {
		slot = min(max(d.size/4, smallSlot), largeSlot)
	}
	if slot < minSlotSize {
		return nil, fault.Usage.Errorf("bad-size", "a slot of %d bytes holds no system: give --slot-size a unit, as in 4G", slot)
	}
	slot = min(slot, 1<<60) / mib * mib

	var parts []*gpt.Partition
	next := int64(mib)
	add := func(name Name, kind gpt.Type, size int64) {
		parts = append(parts, &gpt.Partition{
			Index: numbers[name], Name: string(name), Type: kind,
			Start: uint64(next / d.sector), End: uint64((next+size)/d.sector) - 1,
		})
		next += size
	}
	if runtime.GOARCH == "amd64" {
		add(BIOS, gpt.BIOSBoot, mib)
	}
	// FAT32 needs 65,525 clusters of at least one sector.
	add(ESP, gpt.EFISystemPartition, max(64*mib, 75*1024*d.sector))
	add(Boot, gpt.LinuxFilesystem, bootSize)
	if plan.Pool {
		add(Pool, gpt.LinuxFilesystem, 2*slot)
	} else {
		add(RootA, gpt.LinuxFilesystem, slot)
		add(RootB, gpt.LinuxFilesystem, slot)
	}
	if d.usableEnd()-next < minDataSize {
		return nil, fault.Usage.Errorf("bad-size", "%s has %d MiB, and slots of %d MiB need %d: use a larger disk or a smaller --slot-size",
			d.path, d.size/mib, slot/mib, (next+minDataSize)/mib+1)
	}
	add(Data, gpt.LinuxFilesystem, d.usableEnd()-next)
	return parts, nil
}

// usableEnd leaves the last MiB to the backup GPT.
func (d *Disk) usableEnd() int64 { return d.size/mib*mib - mib }

func (d *Disk) writeTable(table *gpt.Table) error {
	if err := table.Write(d.file, d.size); err != nil {
		return fmt.Errorf("partition %s: %w", d.path, err)
	}
	return d.loadTable()
}

func (d *Disk) writeAt(data []byte, at int64) error { return record.WriteAtSynced(d.file, data, at) }
