package judge

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"
)

// errorRecordingFS remembers the first error that is the disk's fault, so that a
// failing disk is not taken for an image that lacks a file.
type errorRecordingFS struct {
	fs.FS
	err error
}

// expectedErrors lists the errors that occur on a healthy disk too.
var expectedErrors = []error{nil, io.EOF, fs.ErrNotExist, fs.ErrInvalid, syscall.ENOTDIR, syscall.ENAMETOOLONG}

func (r *errorRecordingFS) record(err error) error {
	if !slices.ContainsFunc(expectedErrors, func(target error) bool { return errors.Is(err, target) }) {
		r.err = cmp.Or(r.err, err)
	}
	return err
}

func (r *errorRecordingFS) Open(name string) (fs.File, error) {
	f, err := r.FS.Open(name)
	if err != nil {
		return nil, r.record(err)
	}
	return errorRecordingFile{f, r}, nil
}

func (r *errorRecordingFS) Lstat(name string) (fs.FileInfo, error) {
	info, err := fs.Lstat(r.FS, name)
	return info, r.record(err)
}

func (r *errorRecordingFS) ReadLink(name string) (string, error) {
	target, err := fs.ReadLink(r.FS, name)
	return target, r.record(err)
}

func (r *errorRecordingFS) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(r.FS, name)
	return entries, r.record(err)
}

type errorRecordingFile struct {
	fs.File
	recorder *errorRecordingFS
}

func (f errorRecordingFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	return n, f.recorder.record(err)
}
