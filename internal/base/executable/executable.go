// Package executable finds the programs that an image or an operator drops into a directory.
package executable

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

var (
	// Backup files of editors and package managers. They keep the original's mode, so they may be executable.
	leftover = regexp.MustCompile(`^[.#]|~$|\.(bak|old|orig|rej|swp|rpm(new|save|orig)|pac(new|save)|apk-new|(dpkg|ucf)-[a-z]+)$`)
	readme   = regexp.MustCompile(`(?i)^readme(\.|$)`)
	// Documentation. Such a file counts as a program only if it is executable.
	note = regexp.MustCompile(`(?i)^(license|copying)$|\.(md|txt|rst|example|sample|disabled)$`)
)

// IsProgram reports whether a file in a directory of programs is meant to run. For a link, pass the target's info.
// A link to /dev/null, or an empty file that is not executable, disables that name.
func IsProgram(name string, info fs.FileInfo) bool {
	return !isIgnored(name) && info.Mode().IsRegular() && (CanRun(info) || info.Size() > 0 && !note.MatchString(name))
}

// CanRun reports whether root may execute the file.
func CanRun(info fs.FileInfo) bool { return info.Mode()&0o111 != 0 }

func isIgnored(name string) bool { return leftover.MatchString(name) || readme.MatchString(name) }

// List returns the paths of the programs, sorted by name. A file in a later directory overrides one of the same
// name in an earlier directory. Programs that are not executable are listed too, so that they fail visibly. On an
// error List still returns the programs that it found.
func List(dirs ...string) (list []string, err error) {
	paths := map[string]string{}
	for _, dir := range dirs {
		items, readErr := os.ReadDir(dir)
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		for _, item := range items {
			if !isIgnored(item.Name()) {
				paths[item.Name()] = filepath.Join(dir, item.Name())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		if info, err := os.Stat(paths[name]); err != nil || IsProgram(name, info) {
			list = append(list, paths[name])
		}
	}
	return list, err
}

// Explain adds the likely cause to the error of a program that could not be started.
func Explain(err error) error {
	switch {
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w: the file is not executable", err)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w: a script needs a #! line", err)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: the file or its #! interpreter is missing, or it has CRLF line ends", err)
	}
	return err
}

// IsNodesFault reports whether a program failed to start because a file that the node added is not executable. The
// image must not be blamed for that.
func IsNodesFault(err error) bool {
	start, ok := errors.AsType[*fs.PathError](err)
	return ok && errors.Is(err, syscall.EACCES) && strings.Contains(start.Path, "/etc/osupgrade/")
}
