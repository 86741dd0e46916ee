package login

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// Files is the files of a system that need not be running. Its methods take and give absolute paths.
type Files struct {
	// Root must implement fs.ReadLinkFS.
	Root fs.FS
	// Written has the contents of settings that will be written over Root, by their paths.
	Written map[string]string
}

func (f Files) stat(name string) (fs.FileInfo, error) {
	_, info, err := judge.Resolve(f.Root, name)
	return info, err
}

// Has reports whether a path exists, after its links are followed.
func (f Files) Has(name string) bool {
	_, isWritten := f.Written[name]
	_, err := f.stat(name)
	return isWritten || err == nil
}

func (f Files) readFile(name string) ([]byte, error) {
	if text, isWritten := f.Written[name]; isWritten {
		return []byte(text), nil
	}
	resolved, info, err := judge.Resolve(f.Root, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil // such as a link to /dev/null
	}
	if info.Size() > maxKeyFile {
		return nil, fmt.Errorf("%s is too large to read", name)
	}
	return fs.ReadFile(f.Root, resolved)
}

// glob gives the matches in order. They include links that lead nowhere.
func (f Files) glob(pattern string) []string {
	if pattern = path.Join("/", pattern); pattern == "/" {
		return []string{"/"}
	}
	var found []string
	for _, dir := range f.glob(path.Dir(pattern)) {
		for _, name := range judge.FilesOf(f.Root).List(dir) {
			if matchesFile(path.Base(pattern), name) {
				found = append(found, path.Join(dir, name))
			}
		}
	}
	for name := range f.Written {
		if ok, _ := path.Match(pattern, name); ok {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// matchesFile follows glob(3), whose wildcards do not match a leading dot.
func matchesFile(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok && (name[0] != '.' || pattern[0] == '.')
}

// readAsSSHD leaves owners, modes and labels to the trial.
func (f Files) readAsSSHD(_ context.Context, _ attempt, name string) ([]byte, answer) {
	if subpath.Within(name, madeAtBoot...) {
		return nil, cannotTell("%s is made during the boot", name)
	}
	text, err := f.readFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return nil, cannotTell("%v", err)
	}
	return text, granted
}

var madeAtBoot = []string{"/run", "/var/run", "/dev", "/proc", "/tmp"}

// bySudo cannot ask a sudo that is not running.
func (f Files) bySudo(context.Context, account, accounts) answer {
	if !judge.FilesOf(f.Root).HasProgram("sudo") {
		return refuse("it can log in, but sudo is not installed")
	}
	return cannotTell("sudo's rules are not known before the boot")
}

// readText gives a file without the byte order mark and the CRLF line endings that an editor may have added.
func (f Files) readText(name string) (string, error) {
	text, err := f.readFile(name)
	return strings.ReplaceAll(strings.TrimPrefix(string(text), "\ufeff"), "\r\n", "\n"), err
}
