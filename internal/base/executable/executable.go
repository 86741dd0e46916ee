// Package executable finds the programs that an image or an operator drops into a directory.
package executable

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// List gives the paths of the executables, in order of name. A later directory's file
// replaces an earlier one's, so one that is not executable, or a link to /dev/null, turns
// that name off. Beside an error it gives those that it could find.
func List(dirs ...string) (list []string, err error) {
	paths := map[string]string{}
	for _, dir := range dirs {
		items, readErr := os.ReadDir(dir)
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		for _, item := range items {
			if !strings.HasPrefix(item.Name(), ".") {
				paths[item.Name()] = filepath.Join(dir, item.Name())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		// A link to a program that this image lacks stays in, and fails.
		if info, err := os.Stat(paths[name]); err != nil || info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			list = append(list, paths[name])
		}
	}
	return list, err
}

// Explain adds the likely cause to the error of a program that could not be started.
func Explain(err error) error {
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w: a script needs a #! line", err)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: the file or its #! interpreter is missing, or it has CRLF line ends", err)
	}
	return err
}
