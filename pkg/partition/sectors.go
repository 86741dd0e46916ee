package partition

import (
	"cmp"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// sectorSizes are those that FAT, and so an ESP, is made for.
var sectorSizes = []int64{512, 4096}

// findSectorSize sets an image file's sector size to that of its partition table. On a device with another sector
// size, neither firmware nor the kernel would find that table.
func (d *Disk) findSectorSize() error {
	size, err := d.tableSectorSize()
	switch {
	case err != nil:
		return d.unreadableTable(err)
	case d.sysfs == "":
		d.sector = size
	case size != d.sector:
		d.wrongSectors = fault.Failed.Errorf(reason.WrongSectorSize,
			"%s has %d-byte sectors, and what it holds was made for %d-byte sectors, so it cannot boot: "+
				"install on the device itself, or make the image file with --sector-size %[2]d", d.path, d.sector, size)
	}
	return nil
}

// tableSectorSize prefers a primary GPT to any backup. Copying an image onto a larger disk leaves the backup of
// that disk's earlier table in place.
func (d *Disk) tableSectorSize() (int64, error) {
	var ofBackup int64
	for _, size := range append([]int64{d.sector}, sectorSizes...) {
		t, err := d.withSectorSize(size).readTables()
		if err != nil || t.primary.valid() && !t.primaryLost {
			return size, err
		}
		if t.primary.valid() {
			ofBackup = cmp.Or(ofBackup, size)
		}
	}
	return cmp.Or(ofBackup, d.sector), nil
}

// withSectorSize is a view of the same bytes, for reading.
func (d *Disk) withSectorSize(size int64) *Disk {
	return &Disk{path: d.path, file: d.file, size: d.size, sector: size}
}
