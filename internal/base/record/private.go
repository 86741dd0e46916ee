package record

import (
	"errors"
	"io/fs"
	"os"
)

// SavePrivate is Save for a file that only its owner may read.
func SavePrivate[T any](path string, value T) error { return save(path, value, 0o600) }

// MakePrivate removes all permissions for group and others. A missing file is not an error.
func MakePrivate(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.Mode()&0o077 != 0 {
		err = os.Chmod(path, info.Mode()&^0o077)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
