package diff

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// The limits on a package database. A scanned image cannot supply more than maxDatabase bytes of one file.
const (
	maxDatabase = 128 << 20
	maxPackages = 200_000
	maxField    = 1024
)

// errDamaged means that a database could be read, but is malformed or exceeds a limit.
var errDamaged = errors.New("the package database cannot be used")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errDamaged, text.Clip(fmt.Sprintf(format, args...), 200))
}

// manager is a package manager.
type manager struct {
	name string
	// paths are where its database may be.
	paths []string
	read  func(s source, path string) ([]pkg, error)
	// compare orders two versions.
	compare func(a, b string) int
}

var managers = []manager{
	{"dpkg", []string{"var/lib/dpkg/status", "usr/lib/sysimage/dpkg/status"}, readText(parseDpkg), compareDpkg},
	{"rpm", rpmPaths(), readRPM, compareRPM},
	{"apk", []string{"lib/apk/db/installed", "usr/lib/apk/db/installed"}, readText(parseAPK), compareAPK},
	{"pacman", []string{"var/lib/pacman/local", "usr/lib/sysimage/pacman/local", "usr/lib/pacman/local"}, readPacman, comparePacman},
}

// database is the zero value for a system that has none.
type database struct {
	manager
	packages []pkg
}

// source is a system's tree, and a directory for copies.
type source struct {
	tree    fs.FS
	scratch string
}

// readDatabase returns the first database that lists a package. A system may have another package manager
// installed, with an empty database.
func readDatabase(s source) (database, error) {
	for _, m := range managers {
		for _, name := range m.paths {
			path, _, err := judge.Resolve(s.tree, name)
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
				continue
			} else if err != nil {
				return database{}, err
			}
			packages, err := m.read(s, path)
			if err == nil {
				err = checkLimits(packages)
			}
			if err != nil {
				return database{}, fmt.Errorf("/%s: %w", name, err)
			}
			if len(packages) > 0 {
				return database{m, packages}, nil
			}
		}
	}
	return database{}, nil
}

func checkLimits(packages []pkg) error {
	if len(packages) > maxPackages {
		return damaged("it has more than %d packages", maxPackages)
	}
	for _, p := range packages {
		if p.name == "" || p.version == "" {
			return damaged("the package %q lacks a name or a version", text.Clip(p.name, 80))
		}
		if max(len(p.name), len(p.arch), len(p.version)) > maxField {
			return damaged("a package's name or version is longer than %d bytes", maxField)
		}
	}
	return nil
}

// copyTo copies a file of the tree to w. The path must contain no symlink.
func (s source) copyTo(w io.Writer, path string) error {
	info, err := fs.Lstat(s.tree, path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return damaged("it is not a regular file")
	case info.Size() > maxDatabase:
		return damaged("it has %s, past the limit of %s", text.Bytes(info.Size()), text.Bytes(maxDatabase))
	}
	f, err := s.tree.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err = io.CopyN(w, f, info.Size()); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
