package bootloader

import (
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

// At exactly 64 MiB the library makes a FAT that is two entries short.
const fatSlack = 64 << 10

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
	if err := fixDotDotEntry(image); err != nil {
		return err
	}
	return writeChanged(disk.File(), esp.Start, io.NewSectionReader(image, 0, esp.Size))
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

// fixDotDotEntry corrects the ".." of /EFI, the first directory made. The library
// points it at the root's cluster, where FAT wants 0, and fsck.vfat fails on that.
func fixDotDotEntry(image *os.File) error {
	boot, name := make([]byte, 40), make([]byte, 2)
	if _, err := image.ReadAt(boot, 0); err != nil {
		return err
	}
	sector, perCluster := int64(le.Uint16(boot[11:])), int64(boot[13])
	reserved, tables := int64(le.Uint16(boot[14:])), int64(boot[16])*int64(le.Uint32(boot[36:]))
	const entrySize, clusterField = 32, 26
	entry := (reserved+tables+perCluster)*sector + entrySize
	if _, err := image.ReadAt(name, entry); err != nil || string(name) != ".." {
		return err
	}
	_, err := image.WriteAt([]byte{0, 0}, entry+clusterField)
	return err
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
