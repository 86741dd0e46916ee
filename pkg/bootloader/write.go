package bootloader

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// overwrite changes a file in place. It writes the first sector, which has the signature, last and by itself, so
// that write commits the change.
func overwrite(path string, data []byte) (err error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	head, tail := data[:sectorSize], data[sectorSize:]
	old := make([]byte, len(tail))
	if _, err := f.ReadAt(old, sectorSize); err != nil || !bytes.Equal(old, tail) {
		if err := record.WriteAtSynced(f, tail, sectorSize); err != nil {
			return err
		}
	}
	return record.WriteAtSynced(f, head, 0)
}

// replace writes a new file, and checkpoints the journal, which GRUB does not read.
func replace(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := record.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	return record.Checkpoint(path)
}
