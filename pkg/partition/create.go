package partition

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	firstPartition = mib

	biosSize    = mib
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
	// SectorSize is 512 or 4096, for an image file. Zero means the disk's own.
	SectorSize int64
	// Arch is the processor that boots the disk, as Go names it. The default is this one.
	Arch string
}

// espSize allows for FAT32, which needs 65,525 clusters of at least one sector.
func espSize(sector int64) int64 { return max(64*mib, 75*1024*sector) }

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
	parts, sector, err := d.planPartitions(plan)
	if err != nil {
		return 0, err
	}
	last := parts[len(parts)-2]
	return int64(last.End-last.Start+1) * sector, nil
}

// Create partitions the disk, and destroys what it held. The disk counts as
// unfinished until the boot code is written to its first sector.
func (d *Disk) Create(plan Plan) error {
	parts, sector, err := d.planPartitions(plan)
	if err != nil {
		return err
	}
	d.sector, d.wrongSectors = sector, nil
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
	d.forgetPartitions()
	return nil
}

func (d *Disk) planSectorSize(plan Plan) (int64, error) {
	sector := cmp.Or(plan.SectorSize, d.sector)
	switch {
	case !slices.Contains(sectorSizes, d.sector):
		return 0, fault.Usage.Errorf(reason.UnsupportedDisk, "%s has %d-byte sectors, and only 512 and 4096 are supported: use another disk, or format it with one of those", d.path, d.sector)
	case !slices.Contains(sectorSizes, sector):
		return 0, fault.Usage.Errorf(reason.BadSize, "--sector-size is %d, and must be 512 or 4096", sector)
	case d.sysfs != "" && sector != d.sector:
		return 0, fault.Usage.Errorf(reason.BadSize, "%s has %d-byte sectors: leave out --sector-size, which is for an image file", d.path, d.sector)
	}
	return sector, nil
}

func (d *Disk) planPartitions(plan Plan) (parts []*gpt.Partition, sector int64, err error) {
	if sector, err = d.planSectorSize(plan); err != nil {
		return nil, 0, err
	}
	slot := plan.SlotSize
	if slot == 0 {
		slot = min(max(d.size/4, smallSlot), largeSlot)
	}
	if slot < minSlotSize {
		return nil, 0, fault.Usage.Errorf(reason.BadSize, "a slot of %d bytes is too small for a system: give --slot-size a unit, as in 4G", slot)
	}
	slot = min(slot, 1<<60) / mib * mib

	next := int64(firstPartition)
	add := func(name Name, kind gpt.Type, size int64) {
		parts = append(parts, &gpt.Partition{
			Index: numbers[name], Name: string(name), Type: kind,
			Start: uint64(next / sector), End: uint64((next+size)/sector) - 1,
		})
		next += size
	}
	if cmp.Or(plan.Arch, runtime.GOARCH) == "amd64" {
		add(BIOS, gpt.BIOSBoot, biosSize)
	}
	add(ESP, gpt.EFISystemPartition, espSize(sector))
	add(Boot, gpt.LinuxFilesystem, bootSize)
	if plan.Pool {
		add(Pool, gpt.LinuxFilesystem, 2*slot)
	} else {
		add(RootA, gpt.LinuxFilesystem, slot)
		add(RootB, gpt.LinuxFilesystem, slot)
	}
	if d.usableEnd()-next < minDataSize {
		return nil, 0, fault.Usage.Errorf(reason.BadSize, "%s has %d MiB, and slots of %d MiB need %d: use a larger disk or a smaller --slot-size",
			d.path, d.size/mib, slot/mib, (next+minDataSize)/mib+1)
	}
	add(Data, gpt.LinuxFilesystem, d.usableEnd()-next)
	return parts, sector, nil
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
