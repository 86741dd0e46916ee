// Package files has the file operations that the packages of persist have in common.
package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// Exists reports whether there is anything at a path. It does not follow a link at the end.
func Exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Names lists a directory. A missing directory counts as empty.
func Names(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

// MoveDir renames a directory and flushes its filesystem. It fails if the new name exists.
func MoveDir(from, to string) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return record.SyncFS(filepath.Dir(to))
}

// ReadRegular reads at most 64 MiB of a file. Anything but a regular file counts as missing.
func ReadRegular(file string) ([]byte, error) {
	if info, err := os.Lstat(file); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fs.ErrNotExist
	}
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 64<<20))
}

// Below calls do with the parent directory and the last name of a path below top.
// It follows no symbolic link, since the owner of a home could have put one there.
func Below(top, path string, do func(parent beneath.Dir, name string) error) error {
	dir, err := beneath.Open(top)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.In(path, do)
}

// IsUnreachable reports whether Below has failed because the path is missing, or
// because a link or a file stands where one of its directories should be.
func IsUnreachable(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR)
}
