package live

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Writable fails if the filesystem of dir is read-only. A full one passes. It tries a write, because newer kernels
// do not show in statfs that ext4 has become read-only after an error.
func Writable(dir string) error {
	// The file has no name, so a kill leaves nothing behind.
	f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err == nil {
		_, err = f.Write([]byte{0})
		err = errors.Join(err, f.Close())
	}
	if err == nil || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return nil
	}
	return err
}
