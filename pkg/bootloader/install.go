package bootloader

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Offsets in GRUB's boot.img and diskboot.img.
const (
	mbrCodeSize    = 440
	mbrCoreSector  = 0x5c
	mbrDriveCheck  = 0x66
	coreNextSector = 0x1f4
)

// Install writes the ESP and, for a BIOS, the core image and the MBR's code.
// Only what differs is written, and the MBR goes last.
func (l *Loader) Install(disk *partition.Disk) error {
	if err := l.installESP(disk); err != nil {
		return fmt.Errorf("write the ESP: %w", err)
	}
	mbr := make([]byte, mbrCodeSize)
	// A BIOS boots from 512-byte sectors only.
	if bios, ok := disk.Find(partition.BIOS); ok && l.core != nil && disk.SectorSize() == sectorSize {
		if int64(len(l.core)) > bios.Size {
			return fmt.Errorf("GRUB's core image has %d bytes and its partition %d", len(l.core), bios.Size)
		}
		first := uint64(bios.Start / sectorSize)
		core := bytes.Clone(l.core)
		binary.LittleEndian.PutUint64(core[coreNextSector:], first+1)
		if err := update(disk.File(), bios.Start, bytes.NewReader(core)); err != nil {
			return err
		}
		copy(mbr, l.mbr)
		binary.LittleEndian.PutUint64(mbr[mbrCoreSector:], first)
		// Two NOPs turn on GRUB's check for a BIOS that misreports the boot drive.
		copy(mbr[mbrDriveCheck:], "\x90\x90")
	}
	return update(disk.File(), 0, bytes.NewReader(mbr))
}

// update writes the chunks that differ, which also keeps an image file sparse.
func update(disk *os.File, at int64, content io.Reader) error {
	want, have := make([]byte, 64<<10), make([]byte, 64<<10)
	for {
		n, err := io.ReadFull(content, want)
		if errors.Is(err, io.EOF) {
			return disk.Sync()
		}
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if _, err := disk.ReadAt(have[:n], at); err != nil || !bytes.Equal(have[:n], want[:n]) {
			if _, err := disk.WriteAt(want[:n], at); err != nil {
				return err
			}
		}
		at += int64(n)
	}
}
