package bootloader

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/bootloader/internal/fat"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

const (
	// At exactly 64 MiB the library makes a FAT that is two entries short.
	fatSlack = 64 << 10
	// All our files are below efiDir. Firmware looks in bootDir by default, so no boot variable is needed.
	efiDir, bootDir = "EFI", "BOOT"
)

// espFiles maps paths below efiDir to their contents.
type espFiles = map[string][]byte

func openESP(disk *partition.Disk) (*fat.Volume, error) {
	esp, ok := disk.Find(partition.ESP)
	if !ok {
		return nil, errors.New("the disk has none")
	}
	return fat.Open(disk.File(), esp.Start, esp.Size)
}

// espScript is the stub, and a copy of the script.
func espScript(disk *partition.Disk) []byte {
	return slices.Concat(bytes.Replace(stub, []byte("@FILESYSTEM@"), []byte(filesystemModule(disk)), 1), script)
}

// filesystemModule is GRUB's name for the filesystem of the deployments.
func filesystemModule(disk *partition.Disk) string {
	if _, ok := disk.Find(partition.Pool); ok {
		return "btrfs"
	}
	return "ext2"
}

func (l *Loader) installESP(disk *partition.Disk) error {
	files, err := l.files(disk)
	if err != nil {
		return err
	}
	return writeESP(disk, files)
}

// writeESP replaces the given files atomically, and keeps all others. It formats the ESP if its filesystem is
// missing or damaged.
func writeESP(disk *partition.Disk, files espFiles) error {
	release, err := disk.Claim(partition.ESP)
	if err != nil {
		return err
	}
	defer release()
	volume, err := openESP(disk)
	if errors.Is(err, fat.ErrDamaged) {
		return formatESP(disk, files)
	} else if err != nil {
		return err
	}
	return volume.Replace(efiDir, files)
}

// formatESP builds the filesystem in memory, since not every kernel mounts FAT.
func formatESP(disk *partition.Disk, files espFiles) (err error) {
	esp, _ := disk.Find(partition.ESP)
	image, err := blockdev.MemoryFile("esp")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, image.Close()) }()
	if err := image.Truncate(esp.Size); err != nil {
		return err
	}
	if _, err := fat32.Create(file.New(image, false), esp.Size-fatSlack, 0, disk.SectorSize(), "OSUPGRADE", true); err != nil {
		return err
	}
	volume, err := fat.Open(image, 0, esp.Size)
	if err != nil {
		return err
	}
	if err := volume.Replace(efiDir, files); err != nil {
		return err
	}
	return writeChanged(disk.File(), esp.Start, io.NewSectionReader(image, 0, esp.Size))
}

func (l *Loader) files(disk *partition.Disk) (espFiles, error) {
	files := espFiles{bootDir + "/" + scriptName: espScript(disk)}
	switch signed := l.usableSigned(disk); {
	case signed != nil:
		maps.Copy(files, signed.files(espScript(disk)))
	case l.plain != nil:
		files[l.efi.bootFile()] = l.plain
	default:
		return nil, l.errNoProgram()
	}
	return files, nil
}

// InstalledSigned reports whether the disk starts GRUB through shim.
func InstalledSigned(disk *partition.Disk) bool {
	efi := firmwares[disk.Arch()]
	if len(readESP(disk, efi.file("grub"))) > 0 {
		return true
	}
	first, err := secureboot.Parse(readESP(disk, efi.bootFile()))
	return err == nil && first.IsShim()
}

// readESP gives nil for a file that cannot be read.
func readESP(disk *partition.Disk, name string) []byte {
	volume, err := openESP(disk)
	if err != nil {
		return nil
	}
	data, _ := volume.ReadFile(efiDir + "/" + name)
	return data
}
