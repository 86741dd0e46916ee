package unpack

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Scanned is the tree that a Scan found. It implements fs.ReadLinkFS,
// with links resolved as in a chroot, for one goroutine at a time.
// Reading a file past its head may read its layer again.
type Scanned struct {
	ctx       context.Context
	job       *job
	tree      *tree
	plan      *plan
	heads     *headStore
	refetches int
}

// Close releases the local trees.
func (t *Scanned) Close() { t.job.local.close() }

func (t *Scanned) find(op, name string, lookup func(string) *inode) (info, error) {
	if !fs.ValidPath(name) {
		return info{}, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	n := lookup(name)
	if n == nil {
		return info{}, &fs.PathError{Op: op, Path: name, Err: fs.ErrNotExist}
	}
	return info{path.Base(name), n}, nil
}

// Open implements fs.FS.
func (t *Scanned) Open(name string) (fs.File, error) {
	i, err := t.find("open", name, t.tree.follow)
	if err != nil {
		return nil, err
	}
	content := &scannedContent{tree: t, n: i.n, local: -1}
	return &openFile{SectionReader: io.NewSectionReader(content, 0, i.Size()), Closer: content, info: i, unread: i.list()}, nil
}

// Lstat implements fs.ReadLinkFS.
func (t *Scanned) Lstat(name string) (fs.FileInfo, error) {
	i, err := t.find("lstat", name, t.tree.lookup)
	if err != nil {
		return nil, err
	}
	return i, nil
}

// ReadLink implements fs.ReadLinkFS.
func (t *Scanned) ReadLink(name string) (string, error) {
	i, err := t.find("readlink", name, t.tree.lookup)
	if err != nil {
		return "", err
	}
	if i.n.Type != fileindex.Symlink {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
	}
	return i.n.Link, nil
}

type openFile struct {
	*io.SectionReader
	io.Closer
	info   info
	unread []fs.DirEntry
}

func (f *openFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *openFile) ReadDir(count int) ([]fs.DirEntry, error) {
	if !f.info.IsDir() {
		return nil, &fs.PathError{Op: "readdir", Path: f.info.name, Err: syscall.ENOTDIR}
	}
	if count <= 0 {
		count = len(f.unread)
	} else if len(f.unread) == 0 {
		return nil, io.EOF
	}
	entries := f.unread[:min(count, len(f.unread))]
	f.unread = f.unread[len(entries):]
	return entries, nil
}

type info struct {
	name string
	n    *inode
}

func (i info) list() (entries []fs.DirEntry) {
	for d := range i.n.children.all() {
		entries = append(entries, fs.FileInfoToDirEntry(info{d.name, d.inode}))
	}
	return entries
}

var modeOfType = map[fileindex.Type]fs.FileMode{
	fileindex.Dir: fs.ModeDir, fileindex.Symlink: fs.ModeSymlink, fileindex.Fifo: fs.ModeNamedPipe,
	fileindex.Block: fs.ModeDevice, fileindex.Char: fs.ModeDevice | fs.ModeCharDevice,
}

func (i info) Mode() fs.FileMode {
	// archive/tar translates the setuid, setgid and sticky bits.
	header := tar.Header{Mode: int64(i.n.Mode)}
	return modeOfType[i.n.Type] | header.FileInfo().Mode()
}

func (i info) Size() int64 {
	if i.n.isFile() {
		return i.n.Size
	}
	return int64(len(i.n.Link))
}

func (i info) Name() string       { return i.name }
func (i info) ModTime() time.Time { return time.Unix(i.n.Seconds, int64(i.n.Nanos)) }
func (i info) IsDir() bool        { return i.n.isDir() }

// Sys gives the *fileindex.Entry, which the names of one file share.
func (i info) Sys() any { return &i.n.Entry }
