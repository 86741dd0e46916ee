// Package snapshot creates, snapshots and deletes btrfs subvolumes. Its exports may change in any release.
package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/btrfs.h. The numbers are the same on amd64 and arm64.
const (
	iocSync         = 0x9408
	iocSubvolCreate = 0x5000940e
	iocSnapCreate   = 0x50009401
	iocSnapDestroy  = 0x5000940f
	iocTreeSearch   = 0xd0009411
	iocInoLookup    = 0xd0009412
	iocSetFlags     = 0x4008941a

	rootInode = 256
	rootTree  = 1
	rootItem  = 132
)

const flagReadOnly uint64 = 2

type volumeArgs struct {
	fd   int64
	name [4088]byte
}

type lookupArgs struct {
	tree, inode uint64
	_           [4080]byte
}

type searchArgs struct {
	tree, minObject, maxObject uint64
	_, maxOffset               uint64
	_, maxTransaction          uint64
	minType, maxType, items    uint32
	_                          [4028]byte
}

func volumeArgsFor(path string) (dir string, args *volumeArgs) {
	args = &volumeArgs{}
	copy(args.name[:len(args.name)-1], filepath.Base(path))
	return filepath.Dir(path), args
}

// Create makes an empty subvolume.
func Create(path string) error {
	dir, args := volumeArgsFor(path)
	return ioctl("create subvolume", dir, iocSubvolCreate, args)
}

// Take makes a writable snapshot of source at path.
func Take(path, source string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	dir, args := volumeArgsFor(path)
	args.fd = int64(from.Fd())
	return ioctl("create snapshot", dir, iocSnapCreate, args)
}

// MakeReadOnly sets the subvolume's read-only flag.
func MakeReadOnly(path string) error {
	return ioctl("make subvolume read-only", path, iocSetFlags, new(flagReadOnly))
}

// Delete removes a subvolume if it exists, and waits for its space to be free.
func Delete(ctx context.Context, path string) error {
	id, err := unlink(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return awaitCleaned(ctx, filepath.Dir(path), id)
}

func unlink(path string) (id uint64, err error) {
	self := lookupArgs{inode: rootInode}
	if err := ioctl("identify subvolume", path, iocInoLookup, &self); err != nil {
		return 0, err
	}
	dir, args := volumeArgsFor(path)
	return self.tree, ioctl("delete subvolume", dir, iocSnapDestroy, args)
}

// awaitCleaned waits for the kernel to free a deleted subvolume's extents. The kernel does that in the background,
// and an unmount would postpone it until the next mount.
func awaitCleaned(ctx context.Context, pool string, id uint64) error {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		// This sync also wakes the cleaner.
		if err := ioctl[byte]("flush pool", pool, iocSync, nil); err != nil {
			return err
		}
		search := searchArgs{
			tree: rootTree, minObject: id, maxObject: id, maxOffset: math.MaxUint64, maxTransaction: math.MaxUint64,
			minType: rootItem, maxType: rootItem, items: 1,
		}
		if err := ioctl("look for subvolume", pool, iocTreeSearch, &search); err != nil {
			return err
		}
		// The subvolume is deleted either way, so do not wait for long.
		if search.items == 0 || ctx.Err() != nil || time.Since(start) > time.Minute {
			return ioctl[byte]("flush pool", pool, iocSync, nil)
		}
	}
}

func ioctl[T any](op, path string, request uintptr, arg *T) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return &fs.PathError{Op: op, Path: filepath.Base(path), Err: errno}
	}
	return nil
}

// WhileWritable makes a read-only subvolume writable while change runs. The mount must be writable. A power cut
// meanwhile leaves the subvolume writable.
func WhileWritable(subvolume string, change func() error) error {
	if err := ioctl("make subvolume writable", subvolume, iocSetFlags, new(uint64(0))); err != nil {
		return err
	}
	return errors.Join(change(), MakeReadOnly(subvolume))
}
