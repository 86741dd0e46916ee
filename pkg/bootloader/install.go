package bootloader

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Offsets in GRUB's boot.img and diskboot.img.
const (
	mbrCodeSize    = 440
	mbrCoreSector  = 0x5c
	mbrDriveCheck  = 0x66
	coreNextSector = 0x1f4
)

// At exactly 64 MiB the library makes a FAT that is two entries short.
const fatSlack = 64 << 10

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

// installESP builds the filesystem in memory, since not every kernel mounts FAT.
func (l *Loader) installESP(disk *partition.Disk) (err error) {
	esp, ok := disk.Find(partition.ESP)
	if !ok {
		return errors.New("the disk has none")
	}
	image, err := memoryFile("esp")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, image.Close()) }()
	if err := image.Truncate(esp.Size); err != nil {
		return err
	}
	fat, err := fat32.Create(file.New(image, false), esp.Size-fatSlack, 0, disk.SectorSize(), "OSUPGRADE", true)
	if err != nil {
		return err
	}
	files := maps.Clone(l.esp)
	for _, dir := range append([]string{"EFI/BOOT"}, signedPrefixes...) {
		files[dir+"/"+scriptName] = slices.Concat(stub, script)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := writeFAT(fat, "/"+name, files[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return update(disk.File(), esp.Start, io.NewSectionReader(image, 0, esp.Size))
}

func writeFAT(fat *fat32.FileSystem, name string, data []byte) error {
	if err := fat.Mkdir(path.Dir(name)); err != nil {
		return err
	}
	f, err := fat.OpenFile(name, os.O_CREATE|os.O_RDWR)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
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

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
