package bootloader

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// The installed shim and GRUB may be in neither the node nor its image, so the boot partition keeps a copy of our
// files on the ESP. Zip has a checksum for each file.
const espCopyName = "esp.zip"

func (g GRUB) checkESP(disk *partition.Disk) (*espCheck, error) {
	data, err := os.ReadFile(filepath.Join(g.dir, espCopyName))
	if fault.IsIO(err) {
		return nil, fmt.Errorf("%s is unreadable: %w", espCopyName, errors.Unwrap(err))
	}
	return checkESP(disk, unzip(data))
}

// unzip gives nil unless every file is whole.
func unzip(data []byte) espFiles {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil
	}
	files := espFiles{}
	for _, f := range archive.File {
		if f.Method != zip.Store {
			return nil
		}
		if files[f.Name], err = fs.ReadFile(archive, f.Name); err != nil {
			return nil
		}
	}
	return files
}

// copyESP brings the copy up to date, unless the ESP is damaged.
func (g GRUB) copyESP(disk *partition.Disk) error {
	c, err := g.checkESP(disk)
	if err != nil || len(c.damage()) > 0 || maps.EqualFunc(c.found, c.saved, bytes.Equal) {
		return err
	}
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, name := range slices.Sorted(maps.Keys(c.found)) {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		if err == nil {
			_, err = w.Write(c.found[name])
		}
		if err != nil {
			return err
		}
	}
	if err = archive.Close(); err == nil {
		err = replace(filepath.Join(g.dir, espCopyName), data.Bytes())
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", espCopyName, err)
	}
	return nil
}

// dropESPCopy deletes the copy before an unsigned loader is installed. Compared with the old copy, that loader
// would look damaged.
func (g GRUB) dropESPCopy() error {
	if err := os.Remove(filepath.Join(g.dir, espCopyName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
