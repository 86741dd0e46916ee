// Package beneath opens paths inside a tree without following any link, so
// that nothing in the tree can lead out of it.
package beneath

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Dir is an open directory. Its value is the descriptor, for the *at calls.
type Dir int

const dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// Open opens the top of a tree. That path is the caller's, and may hold links.
func Open(root string) (Dir, error) {
	fd, err := unix.Open(root, dirFlags, 0)
	return Dir(fd), Failure("open", root, err)
}

// Close releases the descriptor. A directory has no writes that could be lost.
func (d Dir) Close() { _ = unix.Close(int(d)) }

// Sub opens the directory at a relative path.
func (d Dir) Sub(rel string) (Dir, error) {
	fd, err := unix.Openat2(int(d), rel, &unix.OpenHow{
		Flags:   dirFlags,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	// Kernels before 5.6 lack openat2, some seccomp filters deny it, and it refuses a path
	// longer than PATH_MAX.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.ENAMETOOLONG) || errors.Is(err, unix.EPERM) {
		fd, err = d.stepwise(rel)
	}
	return Dir(fd), Failure("open", rel, err)
}

func (d Dir) stepwise(rel string) (int, error) {
	if !fs.ValidPath(strings.ToValidUTF8(rel, "_")) {
		return -1, unix.EXDEV
	}
	fd := int(d)
	for name := range strings.SplitSeq(rel, "/") {
		next, err := unix.Openat(fd, name, dirFlags|unix.O_NOFOLLOW, 0)
		if fd != int(d) {
			Dir(fd).Close()
		}
		if err != nil {
			return -1, err
		}
		fd = next
	}
	return fd, nil
}

// InDir calls do with the directory at a relative path.
func (d Dir) InDir(rel string, do func(Dir) error) error {
	dir, err := d.Sub(rel)
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir)
}

// In calls do with the parent directory and the last name of a relative path.
func (d Dir) In(rel string, do func(parent Dir, name string) error) error {
	return d.InDir(path.Dir(rel), func(parent Dir) error { return do(parent, path.Base(rel)) })
}

// Stat describes an entry of the directory itself, never a link's target.
func (d Dir) Stat(name string) (unix.Stat_t, error) {
	var st unix.Stat_t
	err := unix.Fstatat(int(d), name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return st, Failure("stat", name, err)
}

// File opens an entry for reading. The caller must have checked with Stat that it is a regular file, since
// merely opening a device can have effects.
func (d Dir) File(name string) (File, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	// A new access time would unshare the inode from a snapshot's parent.
	fd, err := unix.Openat(int(d), name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		fd, err = unix.Openat(int(d), name, flags, 0)
	}
	return File(fd), Failure("open", name, err)
}

// Names lists the directory.
func (d Dir) Names() ([]string, error) {
	fd, err := unix.Openat(int(d), ".", dirFlags, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), ".")
	defer f.Close()
	return f.Readdirnames(-1)
}

// RemoveAll removes an entry and all that is under it.
func (d Dir) RemoveAll(name string) error {
	err := unix.Unlinkat(int(d), name, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if !errors.Is(err, unix.EISDIR) {
		return Failure("remove", name, err)
	}
	if err := d.InDir(name, Dir.Clear); err != nil {
		return err
	}
	return Failure("remove", name, unix.Unlinkat(int(d), name, unix.AT_REMOVEDIR))
}

// Clear removes all that it can of the directory's content.
func (d Dir) Clear() error {
	names, err := d.Names()
	for _, name := range names {
		err = cmp.Or(err, d.RemoveAll(name))
	}
	return err
}

// Path names an entry for the calls that have no *at form.
func (d Dir) Path(name string) string {
	return "/proc/self/fd/" + strconv.Itoa(int(d)) + "/" + name
}

// Reach calls do with an equivalent of the path that is short enough for a system call, however long the path
// is. Links on the way are followed, as in any path.
func Reach(name string, do func(short string) error) error {
	cut := strings.LastIndexByte(name[:min(len(name), unix.PathMax-1)], '/')
	if len(name) < unix.PathMax || cut <= 0 {
		return do(name)
	}
	dir, err := Open(name[:cut])
	if err != nil {
		return err
	}
	defer dir.Close()
	if rest := dir.Path(name[cut+1:]); len(rest) < len(name) {
		return Reach(rest, do)
	}
	return do(name) // one name in it is too long
}

// Failure names the operation and the path of a system call's error, if it had one.
func Failure(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
