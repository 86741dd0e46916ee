// Package podmanconf distinguishes an absent settings file from an unreadable one. podman's libraries skip broken
// links and some unreadable directories, and would silently use a default.
package podmanconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.podman.io/storage/pkg/configfile"
)

// Exists reports whether path exists. It returns an error if path can neither be opened nor shown to be absent.
func Exists(path string) (bool, error) {
	f, err := os.Open(path)
	if err == nil {
		return true, f.Close()
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Stat(path); err == nil {
			break
		}
		if target, err := os.Readlink(path); err == nil {
			return false, fmt.Errorf("%s is a link to %s, which is missing: restore that, or remove the link", path, target)
		}
	}
	return false, nil
}

// CheckDir is Exists for a directory, and for its files with the given suffix.
func CheckDir(dir, suffix string) (bool, error) {
	if ok, err := Exists(dir); !ok {
		return false, err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if err == nil && strings.HasSuffix(e.Name(), suffix) {
			_, err = Exists(filepath.Join(dir, e.Name()))
		}
	}
	return true, err
}

// Check fails if podman's libraries would silently skip one of these files or directories.
func Check(setting configfile.File) error {
	setting.UserId = os.Getuid()
	paths, err := configfile.GetSearchPaths(&setting)
	if err != nil {
		return err
	}
	for _, dir := range paths.DropInDirectories {
		if _, err := CheckDir(dir, "."+setting.Extension); err != nil {
			return err
		}
	}
	// Only the first main file is used.
	for _, path := range paths.MainFiles {
		if ok, err := Exists(path); ok || err != nil {
			return err
		}
	}
	return nil
}
