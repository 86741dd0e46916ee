package rig

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Failure is a range of a disk's bytes that cannot be read, or cannot be written.
type Failure struct {
	Start, Size int64
	Read, Write syscall.Errno
}

// Failing gives do the same disk, seen through a filesystem that fails so.
func (d *Disk) Failing(failure Failure, do func(*Disk)) {
	d.tb.Helper()
	if _, err := os.Stat("/dev/fuse"); err != nil {
		testenv.Missing(d.tb, "/dev/fuse")
	}
	file, err := os.OpenFile(d.Path, os.O_RDWR, 0)
	testenv.Check(d.tb, err)
	defer file.Close()
	dir, root := d.tb.TempDir(), new(fs.Inode)
	server, err := fs.Mount(dir, root, &fs.Options{
		MountOptions: fuse.MountOptions{DirectMountStrict: true, DisableXAttrs: true},
		OnAdd: func(ctx context.Context) {
			root.AddChild("disk.img", root.NewPersistentInode(ctx, &failingFile{Failure: failure, file: file}, fs.StableAttr{}), false)
		},
	})
	testenv.Check(d.tb, err)
	failing := &Disk{tb: d.tb, Path: filepath.Join(dir, "disk.img")}
	defer d.unmount(server.Unmount)
	defer failing.WantDetached()
	do(failing)
}

type failingFile struct {
	fs.Inode
	Failure
	file *os.File
}

func (f *failingFile) touches(at int64, p []byte) bool {
	return at < f.Start+f.Size && at+int64(len(p)) > f.Start
}

func (f *failingFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	var st syscall.Stat_t
	err := syscall.Fstat(int(f.file.Fd()), &st)
	out.FromStat(&st)
	return fs.ToErrno(err)
}

func (f *failingFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (f *failingFile) Read(_ context.Context, _ fs.FileHandle, p []byte, at int64) (fuse.ReadResult, syscall.Errno) {
	if f.Failure.Read != 0 && f.touches(at, p) {
		return nil, f.Failure.Read
	}
	n, err := syscall.Pread(int(f.file.Fd()), p, at)
	return fuse.ReadResultData(p[:max(n, 0)]), fs.ToErrno(err)
}

func (f *failingFile) Write(_ context.Context, _ fs.FileHandle, p []byte, at int64) (uint32, syscall.Errno) {
	if f.Failure.Write != 0 && f.touches(at, p) {
		return 0, f.Failure.Write
	}
	n, err := f.file.WriteAt(p, at)
	return uint32(n), fs.ToErrno(err)
}

func (f *failingFile) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno { return 0 }
