package merge

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// create writes the entry, with everything below it, at a path that does not exist yet.
func (e *entry) create(name string) error { return beneath.Reach(name, e.createAt) }

func (e *entry) createAt(name string) error {
	var err error
	switch e.mode & unix.S_IFMT {
	case unix.S_IFDIR:
		err = e.createDir(name)
	case unix.S_IFREG:
		err = e.createFile(name)
	case unix.S_IFLNK:
		err = os.Symlink(e.target, name)
	default:
		err = beneath.Failure("mknod", name, unix.Mknod(name, e.mode&unix.S_IFMT, int(e.device)))
	}
	if err != nil {
		return err
	}
	if err := e.setAttributes(name); err != nil || !e.isLocked() {
		return err
	}
	return setLocks(name, e.locks)
}

func (e *entry) createDir(name string) error {
	if err := os.Mkdir(name, 0o700); err != nil {
		return err
	}
	for _, child := range names(e) {
		if e.children[child].isDeletion() {
			continue
		}
		if err := e.children[child].create(filepath.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (e *entry) createFile(name string) error {
	r, err := e.open()
	if err != nil {
		return err
	}
	defer r.Close()
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if source, isFile := r.(*os.File); isFile {
		err = copyWithHoles(f, source)
	} else {
		_, err = io.Copy(f, r)
	}
	return errors.Join(err, f.Close())
}

// copyWithHoles copies a file, and keeps it as sparse as it was.
func copyWithHoles(to, from *os.File) error {
	size, err := from.Seek(0, io.SeekEnd)
	for start, end := int64(0), int64(0); err == nil && end < size; {
		if start, err = from.Seek(end, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return to.Truncate(size) // the rest is a hole
		} else if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start))
		}
	}
	return err
}

// setAttributes starts with the owner, since a chown clears setuid bits and
// file capabilities.
func (e *entry) setAttributes(name string) error {
	if err := os.Lchown(name, int(e.uid), int(e.gid)); err != nil {
		return err
	}
	if !e.is(unix.S_IFLNK) {
		if err := unix.Chmod(name, e.mode&^unix.S_IFMT); err != nil {
			return beneath.Failure("chmod", name, err)
		}
	}
	for _, x := range e.xattrs {
		if err := unix.Lsetxattr(name, x.Name, []byte(x.Value), 0); err != nil {
			return beneath.Failure("set xattr "+x.Name+" of", name, err)
		}
	}
	if e.mtime == (unix.Timespec{}) && e.source == "" {
		return nil // saved changes carry no times
	}
	times := []unix.Timespec{e.mtime, e.mtime}
	return beneath.Failure("set times of", name, unix.UtimesNanoAt(unix.AT_FDCWD, name, times, unix.AT_SYMLINK_NOFOLLOW))
}

// isDeletion reports whether the entry stands for a deleted file. Only saved changes have such entries.
func (e *entry) isDeletion() bool { return e.mode == 0 }

// overlay copies the entry's children into an existing directory, replacing what has the same name. Where
// both have a directory, it descends into that instead, and then calls onShared for it.
func (e *entry) overlay(dir string, onShared func(*entry, string) error) error {
	for _, base := range names(e) {
		child, name := e.children[base], filepath.Join(dir, base)
		old, err := os.Lstat(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if child.isDir() && err == nil && old.IsDir() {
			err = child.overlay(name, onShared)
		} else if err = os.RemoveAll(name); err == nil && !child.isDeletion() {
			err = child.create(name)
		}
		if err != nil {
			return err
		}
	}
	return onShared(e, dir)
}
