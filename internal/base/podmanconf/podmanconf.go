// Package podmanconf tells a settings file that is absent from one that cannot
// be read. podman's libraries pass over a broken link and some closed
// directories, and would go on with a default.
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

// Exists returns an error unless path can be opened or is plainly absent.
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

// Check fails if the libraries would pass over a part of this setting.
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
