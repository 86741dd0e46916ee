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
	// Editors and package managers leave these, and keep the original's mode.
	leftover = regexp.MustCompile(`^[.#]|~$|\.(bak|old|orig|rej|swp|rpm(new|save|orig)|pac(new|save)|apk-new|(dpkg|ucf)-[a-z]+)$`)
	readme   = regexp.MustCompile(`(?i)^readme(\.|$)`)
	// A file with such a name is a program only if it is executable.
	note = regexp.MustCompile(`(?i)^(license|copying)$|\.(md|txt|rst|example|sample|disabled)$`)
)

// IsProgram reports whether a file of a directory of programs is meant to run. It takes what
// a link leads to. A link to /dev/null, or an empty file that is not executable, turns its name off.
func IsProgram(name string, info fs.FileInfo) bool {
	return !isIgnored(name) && info.Mode().IsRegular() && (CanRun(info) || info.Size() > 0 && !note.MatchString(name))
}

// CanRun reports whether root may execute the file.
func CanRun(info fs.FileInfo) bool { return info.Mode()&0o111 != 0 }

func isIgnored(name string) bool { return leftover.MatchString(name) || readme.MatchString(name) }

// List gives the paths of the programs, in order of name. A later directory's file replaces an
// earlier one's. One that cannot run stays in, so that it fails and is not skipped in silence.
// Beside an error it gives those that it could find.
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

// IsNodesFault reports whether a program could not be started since the node's own file, and not
// the image's, is not executable. That must not count against the image.
func IsNodesFault(err error) bool {
	start, ok := errors.AsType[*fs.PathError](err)
	return ok && errors.Is(err, syscall.EACCES) && strings.Contains(start.Path, "/etc/osupgrade/")
}
