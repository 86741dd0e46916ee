package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// Kind says how a path in /etc differs from what the packages brought.
type Kind int

const (
	// Added is a file, a link or an empty directory that no package owns.
	Added Kind = iota
	Edited
	Deleted
	// Scripted is a path that no package owns, and that looks as a package's script would have made it. It is
	// the machine's own only where nothing else would make it.
	Scripted
)

// Setting is one such path.
type Setting struct {
	Path string
	Kind Kind
}

// System is a machine's files, together with its package database.
type System struct {
	Root     string
	Packages Packages
	files    judge.Files
}

// Of describes the system at root.
func Of(root string, packages Packages) System {
	return System{root, packages, judge.FilesOf(os.DirFS(root))}
}

func (s System) path(name string) string { return filepath.Join(s.Root, name) }

// Settings lists what the machine has of its own in /etc, sorted by path. It leaves out what programs generate.
func (s System) Settings() (found []Setting, err error) {
	shipped := map[string]bool{}
	for _, f := range s.Packages {
		shipped[f.Sum] = true
	}
	err = fs.WalkDir(os.DirFS(s.Root), "etc", func(name string, entry fs.DirEntry, err error) error {
		if name = "/" + name; err != nil {
			return ignoreMissing(err)
		}
		switch {
		case Matches(name, generated...) && entry.IsDir():
			return fs.SkipDir
		case Matches(name, generated...), entry.IsDir() && len(s.files.List(name)) > 0:
			return nil
		}
		kind, differs, err := s.compare(name, entry.Type(), shipped)
		if differs {
			found = append(found, Setting{name, kind})
		}
		return ignoreMissing(err)
	})
	if err != nil {
		return nil, fmt.Errorf("compare /etc with the packages: %w", err)
	}
	found = append(found, s.deletions()...)
	slices.SortFunc(found, func(a, b Setting) int { return strings.Compare(a.Path, b.Path) })
	return found, nil
}

// compare judges one path. shipped has the hashes of all packaged files.
func (s System) compare(name string, kind fs.FileMode, shipped map[string]bool) (_ Kind, differs bool, _ error) {
	file, owned := s.Packages[name]
	switch {
	case kind == fs.ModeSymlink && owned:
		return Edited, file.Setting && isHash(file.Sum), nil // the package has a regular file there
	case kind == fs.ModeSymlink:
		target, err := os.Readlink(s.path(name))
		if s.isScriptedLink(name, target) {
			return Scripted, !Matches(name, generatedLinks...), err
		}
		return Added, true, err
	case kind == fs.ModeDir:
		return Scripted, !owned, nil
	case !kind.IsRegular(), owned && !isHash(file.Sum):
		return 0, false, nil
	case owned:
		sum, err := hashLike(s.path(name), file.Sum)
		return Edited, err == nil && sum != file.Sum, err
	}
	scripted, err := s.isScriptedFile(name, shipped)
	if scripted {
		return Scripted, true, err
	}
	return Added, true, err
}

// isHash is false of the words and zeros that a database has in place of a hash.
func isHash(sum string) bool { return len(sum) >= 32 && strings.Trim(sum, "0") != "" }

// deletions lists the packaged settings that are gone, and the units that were disabled.
func (s System) deletions() (found []Setting) {
	gone := func(name string) {
		if _, err := os.Lstat(s.path(name)); errors.Is(err, fs.ErrNotExist) {
			found = append(found, Setting{name, Deleted})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Packages)) {
		if s.Packages[name].Setting && strings.HasPrefix(name, "/etc/") {
			gone(name)
		}
	}
	links, _ := fs.Glob(os.DirFS(s.path(enabledByScript)), "*/*")
	for _, link := range links {
		if s.files.Unit(path.Base(link)) != "" {
			gone(UnitDir + "/" + link)
		}
	}
	return found
}

// Matches reports whether an absolute path, or a directory above it, matches one of the patterns. A pattern that is not
// absolute is matched against the last part of the path.
func Matches(name string, patterns ...string) bool {
	return name != "/" && (matchesItself(name, patterns) || Matches(path.Dir(name), patterns...))
}

func matchesItself(name string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		subject := name
		if !path.IsAbs(pattern) {
			subject = path.Base(name)
		}
		matches, _ := path.Match(pattern, subject)
		return matches
	})
}

// ignoreMissing is for the files that come and go on a running system.
func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
