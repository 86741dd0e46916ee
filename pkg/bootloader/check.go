package bootloader

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"

	"github.com/osupgrade/osupgrade/pkg/partition"
)

// CheckInstalled fails if firmware would plainly not find GRUB on the disk.
func CheckInstalled(disk *partition.Disk) error {
	var errs []error
	for name, magic := range map[string]string{bootFile(): "MZ", "EFI/BOOT/" + scriptName: "# Written by osupgrade"} {
		if !bytes.HasPrefix(headOnESP(disk, name), []byte(magic)) {
			errs = append(errs, fmt.Errorf("%s on the ESP is missing or damaged", name))
		}
	}
	if bios, ok := disk.Find(partition.BIOS); ok && disk.SectorSize() == sectorSize {
		for name, at := range map[string]int64{"the MBR": 0, "the bios partition": bios.Start} {
			// Both first stages hold the text of their read error.
			sector := make([]byte, sectorSize)
			if _, err := disk.File().ReadAt(sector, at); err != nil || !bytes.Contains(sector, []byte("Read\x00 Error")) {
				errs = append(errs, fmt.Errorf("GRUB is not in %s", name))
			}
		}
	}
	return errors.Join(errs...)
}

// InstalledSigned reports whether the disk starts GRUB through shim.
func InstalledSigned(disk *partition.Disk) bool { return len(headOnESP(disk, signedFile())) > 0 }

// headOnESP gives a file's first bytes, or none.
func headOnESP(disk *partition.Disk, name string) (head []byte) {
	// The library trusts what it reads, and this may be asked of any garbage.
	defer func() {
		if recover() != nil {
			head = nil
		}
	}()
	esp, _ := disk.Find(partition.ESP)
	fat, err := fat32.Read(file.New(disk.File(), true), esp.Size, esp.Start, disk.SectorSize())
	if err != nil {
		return nil
	}
	f, err := fat.OpenFile("/"+name, os.O_RDONLY)
	if err != nil {
		return nil
	}
	head, _ = io.ReadAll(io.LimitReader(f, sectorSize))
	return head
}
