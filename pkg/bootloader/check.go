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
	bios, err := checkBIOS(disk, biosCode{})
	return errors.Join(append(bios.faults, err, CheckESP(disk))...)
}

// CheckESP is the part of CheckInstalled that matters to UEFI.
func CheckESP(disk *partition.Disk) error {
	var errs []error
	for _, f := range []struct{ name, magic string }{{bootFile(), "MZ"}, {"EFI/BOOT/" + scriptName, "# Written by osupgrade"}} {
		if !bytes.HasPrefix(headOnESP(disk, f.name), []byte(f.magic)) {
			errs = append(errs, fmt.Errorf("%s on the ESP is missing or damaged", f.name))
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
