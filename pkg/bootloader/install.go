package bootloader

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Offsets in GRUB's boot.img.
const (
	mbrCodeSize   = 440
	mbrCoreSector = 0x5c
	mbrDriveCheck = 0x66
)

// Install writes the ESP and, for a BIOS, the core image and the MBR's code.
// Only what differs is written, and the MBR goes last.
func (l *Loader) Install(disk *partition.Disk) error {
	code, err := l.biosCode(disk)
	if err != nil {
		return err
	}
	if err := l.installESP(disk); err != nil {
		return fmt.Errorf("write the ESP: %w", err)
	}
	return code.write(disk)
}

// biosCode patches the core's position into the code. Without a core, the MBR's code is zeros.
func (l *Loader) biosCode(disk *partition.Disk) (biosCode, error) {
	code := biosCode{mbr: make([]byte, mbrCodeSize)}
	bios, ok := biosPartition(disk)
	if !ok || l.core == nil {
		return code, nil
	}
	if int64(len(l.core)) > bios.Size {
		return code, fmt.Errorf("GRUB's core image has %d bytes and its partition %d", len(l.core), bios.Size)
	}
	first := uint64(bios.Start / sectorSize)
	code.core = bytes.Clone(l.core)
	le.PutUint64(code.core[coreNextSector:], first+1)
	copy(code.mbr, l.mbr)
	le.PutUint64(code.mbr[mbrCoreSector:], first)
	// Two NOPs turn on GRUB's check for a BIOS that misreports the boot drive.
	copy(code.mbr[mbrDriveCheck:], "\x90\x90")
	return code, nil
}

func (c biosCode) write(disk *partition.Disk) error {
	bios, _ := biosPartition(disk)
	if err := writeChanged(disk.File(), bios.Start, bytes.NewReader(c.core)); err != nil {
		return err
	}
	return writeChanged(disk.File(), 0, bytes.NewReader(c.mbr))
}

// writeChanged writes the chunks that differ, which also keeps an image file sparse.
func writeChanged(disk *os.File, at int64, content io.Reader) error {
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
