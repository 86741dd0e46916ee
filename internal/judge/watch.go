package judge

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"
)

// watchedFS remembers the first error that is the disk's fault, so that a
// failing disk is not taken for an image that lacks a file.
type watchedFS struct {
	fs.FS
	err error
}

// ordinary has the errors that a sound tree gives.
var ordinary = []error{nil, io.EOF, fs.ErrNotExist, fs.ErrInvalid, syscall.ENOTDIR, syscall.ENAMETOOLONG}

func (w *watchedFS) note(err error) error {
	if !slices.ContainsFunc(ordinary, func(target error) bool { return errors.Is(err, target) }) {
		w.err = cmp.Or(w.err, err)
	}
	return err
}

func (w *watchedFS) Open(name string) (fs.File, error) {
	f, err := w.FS.Open(name)
	if err != nil {
		return nil, w.note(err)
	}
	return watchedFile{f, w}, nil
}

func (w *watchedFS) Lstat(name string) (fs.FileInfo, error) {
	info, err := fs.Lstat(w.FS, name)
	return info, w.note(err)
}

func (w *watchedFS) ReadLink(name string) (string, error) {
	target, err := fs.ReadLink(w.FS, name)
	return target, w.note(err)
}

func (w *watchedFS) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(w.FS, name)
	return entries, w.note(err)
}

type watchedFile struct {
	fs.File
	watcher *watchedFS
}

func (f watchedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	return n, f.watcher.note(err)
}
