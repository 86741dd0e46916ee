package partition

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// The MBR's four partition entries, and what follows them.
const (
	mbrEntries     = 446
	mbrEntrySize   = 16
	mbrSignatureAt = 510
	mbrSignature   = "\x55\xaa"
	protectiveType = 0xee
)

// tables is what the disk holds of its partition table.
type tables struct {
	protective bool // the MBR announces a GPT
	// primary is rebuilt from the backup if primaryLost. It is not valid if both are lost.
	primary     gptCopy
	primaryLost bool
}

// readTables takes the primary GPT if it is whole, as firmware does.
func (d *Disk) readTables() (t tables, err error) {
	mbr, err := d.readSectors(0, d.sector)
	if err != nil {
		return t, err
	}
	var backupAt int64
	var dosPartitions bool
	for entry := range slices.Chunk(mbr[mbrEntries:mbrSignatureAt], mbrEntrySize) {
		signed := bytes.HasPrefix(mbr[mbrSignatureAt:], []byte(mbrSignature))
		if entry[4] == protectiveType && le.Uint32(entry[8:]) == 1 {
			t.protective, backupAt = signed, int64(le.Uint32(entry[12:]))
		} else if signed && entry[4] != 0 {
			dosPartitions = true
		}
	}
	// If the disk has another system's DOS table, a backup GPT is only a leftover.
	if t.primary, err = d.readCopy(1); err != nil || t.primary.valid() || dosPartitions && !t.protective {
		return t, err
	}
	if t.primary.header != nil {
		backupAt = t.primary.lba(headerOther)
	}
	backup, err := d.findBackup(backupAt)
	if t.primaryLost = true; backup.valid() && backup.lba(headerOther) == 1 {
		t.primary = backup.mirror(2)
	}
	return t, err
}

// findBackup also looks where the disk ended when its table was written. If the disk has
// grown since, its last sector may hold a stale table from an earlier use.
func (d *Disk) findBackup(formerEnd int64) (gptCopy, error) {
	former, err := d.readCopy(formerEnd)
	if err != nil {
		return gptCopy{}, err
	}
	last, err := d.readCopy(d.size/d.sector - 1)
	if former.valid() && (!last.valid() || last.guid() != former.guid()) {
		return former, err
	}
	return last, err
}

// loadTable leaves d.table nil if there is none. Installed explains that.
func (d *Disk) loadTable() error {
	t, err := d.readTables()
	if err == nil && t.primary.valid() {
		d.table, err = gpt.Read(withPrimary{d.file, t.primary, d.sector}, int(d.sector), int(d.sector))
	}
	if err != nil {
		return d.unreadableTable(err)
	}
	return nil
}

func (d *Disk) unreadableTable(err error) error {
	return fmt.Errorf("read the partition table of %s, which may be failing: %w", d.path, err)
}

// withPrimary presents the disk to the GPT library with an intact primary table.
type withPrimary struct {
	*os.File
	primary gptCopy
	sector  int64
}

func (w withPrimary) ReadAt(p []byte, at int64) (int, error) {
	if at == w.primary.lba(headerEntries)*w.sector {
		return copy(p, w.primary.entries), nil
	}
	return copy(p, append(make([]byte, w.sector), w.primary.header...)), nil
}

// tableDamage is one damaged part of the table, and the write that repairs it.
type tableDamage struct {
	what   error
	repair func() error
}

func (d *Disk) findTableDamage() ([]tableDamage, error) {
	if d.wrongSectors != nil {
		return nil, d.wrongSectors
	}
	t, err := d.readTables()
	if err != nil {
		return nil, err
	}
	if !t.primary.valid() {
		return nil, d.tablesLost()
	}
	end := t.primary.lba(headerOther)
	if end >= d.size/d.sector {
		return nil, fault.Failed.Errorf(reason.TableDamaged, "%s has %d MiB and its partition table needs %d: copy it whole to a disk that is large enough",
			d.path, d.size/mib, (end+1)*d.sector/mib)
	}
	var found []tableDamage
	if t.primaryLost {
		found = append(found, tableDamage{
			errors.New("the primary GPT is damaged, and GRUB reads no other, so a BIOS may not boot this disk"),
			func() error { return d.repairCopy(t.primary) },
		})
	} else if backup, err := d.readCopy(end); err != nil || !backup.valid() || !sameTable(backup, t.primary) {
		// The primary is the authority, so writing over an unreadable backup loses nothing.
		sectors := (int64(len(t.primary.entries)) + d.sector - 1) / d.sector
		found = append(found, tableDamage{
			errors.Join(errors.New("the backup GPT is damaged or out of date; booting does not need it"), err),
			func() error { return d.repairCopy(t.primary.mirror(end - sectors)) },
		})
	}
	if !t.protective {
		found = append(found, tableDamage{
			errors.New("the protective MBR is damaged, so neither a BIOS nor UEFI boots this disk"),
			func() error { return d.writeAt(protectiveEntries(end), mbrEntries) },
		})
	}
	return found, nil
}

func sameTable(backup, primary gptCopy) bool {
	return bytes.Equal(backup.mirror(primary.lba(headerEntries)).header[:headerSize], primary.header[:headerSize])
}

// repairCopy refuses to write into the space that the table gives to partitions.
func (d *Disk) repairCopy(c gptCopy) error {
	from := min(c.lba(headerSelf), c.lba(headerEntries))
	to := max((c.lba(headerSelf)+1)*d.sector, c.lba(headerEntries)*d.sector+int64(len(c.entries)))
	if from < 1 || from <= c.lba(headerLastUsed) && to > c.lba(headerFirstUsed)*d.sector {
		return fault.Failed.Errorf(reason.TableDamaged, "the GPT of %s leaves no room for its second copy: repair it with gdisk", d.path)
	}
	return d.writeCopy(c)
}

// protectiveEntries is the end of an MBR whose one partition reaches the given sector.
func protectiveEntries(end int64) []byte {
	entries := make([]byte, mbrSignatureAt-mbrEntries)
	entries[4] = protectiveType
	le.PutUint32(entries[8:], 1)
	le.PutUint32(entries[12:], uint32(min(end, math.MaxUint32)))
	return append(entries, mbrSignature...)
}

// TableFaults lists the damage to both GPTs and the protective MBR. It returns an error for damage that RepairTable
// cannot repair. A disk that has grown is not damaged.
func (d *Disk) TableFaults() (faults []error, err error) {
	found, err := d.findTableDamage()
	for _, damage := range found {
		faults = append(faults, damage.what)
	}
	return faults, err
}

// RepairTable repairs what TableFaults lists. It never writes to the intact copy, so a power cut cannot make the
// disk worse.
func (d *Disk) RepairTable() error {
	found, err := d.findTableDamage()
	for _, damage := range found {
		if err := damage.repair(); err != nil {
			return fmt.Errorf("repair the partition table: %w", err)
		}
	}
	return err
}

func (d *Disk) tablesLost() error {
	return fault.Failed.Errorf(reason.TableLost, "both copies of the GPT on %s are lost, but the partitions may be whole: "+
		"restore the table with sgdisk --load-backup or testdisk", d.path)
}

// hasBootLabel looks for the boot partition's filesystem wherever Create may have put it.
func (d *Disk) hasBootLabel() (bool, error) {
	const ext4Label = 1024 + 0x78
	for _, sector := range sectorSizes {
		for _, bios := range []int64{biosSize, 0} {
			head, err := d.readSectors((firstPartition+bios+espSize(sector))/d.sector, blockSize)
			if err != nil || bytes.HasPrefix(head[ext4Label:], []byte("osupgrade-boot\x00")) {
				return err == nil, err
			}
		}
	}
	return false, nil
}
