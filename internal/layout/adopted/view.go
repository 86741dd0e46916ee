package adopted

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// nodeView is the files that the node will have, as far as the survey has planned them: the image's, with those of the
// old system that are carried, shared or mounted. The accounts, and the files that adopt writes itself, are the image's.
type nodeView struct {
	image, old fs.FS
	// inPlace hides what the image has there. carried is laid over it.
	inPlace, carried, deleted []string
	// moved has the old path of each carried file that has another on the node.
	moved map[string]string
}

// nodeFiles gives the nodeView for an image. Like any system's root, it is to be read through judge.Files or judge.Resolve.
func (s *Survey) nodeFiles(image fs.FS) fs.FS {
	return nodeView{image, os.DirFS(s.RootDir), slices.Concat(s.usedInPlace(), s.copiedPaths()), s.carried, s.deleted, s.moved}
}

// usedInPlace lists the directories that are shared, or are mounted on both systems.
func (s *Survey) usedInPlace() []string {
	dirs := slices.Clone(s.Plan.Shared)
	for _, m := range s.fstab {
		if path.IsAbs(m.Point) {
			dirs = appendNew(dirs, m.Point)
		}
	}
	return dirs
}

// sources lists the trees in which to look for a path, in order.
func (v nodeView) sources(name string) []fs.FS {
	switch name = path.Join("/", name); {
	case subpath.Within(name, v.deleted...):
		return nil
	case subpath.Within(name, v.inPlace...):
		return []fs.FS{v.old}
	case subpath.Within(name, v.carried...):
		return []fs.FS{v.old, v.image}
	case v.leadsToOld(name):
		return []fs.FS{v.image, v.old}
	}
	return []fs.FS{v.image}
}

func (v nodeView) leadsToOld(dir string) bool {
	isBelow := func(name string) bool { return subpath.Within(name, dir) }
	return slices.ContainsFunc(v.carried, isBelow) || slices.ContainsFunc(v.inPlace, isBelow)
}

// firstFound asks each source of a path, until one has it.
func firstFound[T any](v nodeView, name string, ask func(fs.FS, string) (T, error)) (found T, err error) {
	if source, ok := v.moved["/"+name]; ok {
		return ask(v.old, source[1:])
	}
	err = &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	for _, source := range v.sources(name) {
		if found, err = ask(source, name); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return found, err
}

func (v nodeView) Open(name string) (fs.File, error)      { return firstFound(v, name, fs.FS.Open) }
func (v nodeView) Lstat(name string) (fs.FileInfo, error) { return firstFound(v, name, fs.Lstat) }
func (v nodeView) ReadLink(name string) (string, error)   { return firstFound(v, name, fs.ReadLink) }

func (v nodeView) ReadDir(dir string) (entries []fs.DirEntry, _ error) {
	if _, err := v.Lstat(dir); err != nil {
		return nil, err
	}
	for _, source := range v.sources(dir) {
		found, _ := fs.ReadDir(source, dir) // only one source need have it
		for _, e := range found {
			if info, err := v.Lstat(path.Join(dir, e.Name())); err == nil {
				entries = append(entries, fs.FileInfoToDirEntry(info))
			}
		}
	}
	for name := range v.moved {
		if info, err := v.Lstat(name[1:]); err == nil && path.Dir(name[1:]) == dir && info.Name() == path.Base(name) {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		}
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), nil
}
