package selinux

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// A label belongs to a file and not to a name. Hard links that need different labels
// must therefore become different files.

// tempName is fixed, so that the next run removes what an interrupted one left.
const tempName = ".osupgrade-label"

// splitOff makes the paths, which are names of one file, the names of a copy of it.
func splitOff(top beneath.Dir, paths []string) error {
	err := replaceName(top, paths[0], copyToTemp)
	for _, other := range paths[1:] {
		if err != nil {
			break
		}
		err = top.In(paths[0], func(copyDir beneath.Dir, copyName string) error {
			return replaceName(top, other, func(dir beneath.Dir, _ string) error {
				return unix.Linkat(int(copyDir), copyName, int(dir), tempName, 0)
			})
		})
	}
	return err
}

// replaceName renames what create makes under tempName to path. The directory keeps its times.
func replaceName(top beneath.Dir, path string, create func(dir beneath.Dir, name string) error) error {
	return beneath.Failure("make a copy with its own label of", path, top.In(path, func(dir beneath.Dir, name string) error {
		before, err := dir.Stat(".")
		if err != nil {
			return err
		}
		if err := os.RemoveAll(dir.Path(tempName)); err != nil {
			return err
		}
		if err := create(dir, name); err != nil {
			return err
		}
		if err := unix.Renameat(int(dir), tempName, int(dir), name); err != nil {
			return err
		}
		return unix.UtimesNanoAt(int(dir), ".", []unix.Timespec{before.Atim, before.Mtim}, 0)
	}))
}

func copyToTemp(dir beneath.Dir, name string) error {
	st, err := dir.Stat(name)
	if err != nil {
		return err
	}
	from, to := dir.Path(name), dir.Path(tempName)
	switch fileindex.TypeOf(&st) {
	case fileindex.File:
		err = copyContent(from, to)
	case fileindex.Symlink:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	default:
		err = unix.Mknod(to, st.Mode&unix.S_IFMT, int(st.Rdev))
	}
	if err != nil {
		return err
	}
	return copyAttributes(from, to, &st)
}

// copyContent flushes the copy, since at a first boot the tree is sealed already.
func copyContent(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Sync(), out.Close())
}

// copyAttributes sets the owner first, since that clears setuid bits and capabilities.
func copyAttributes(from, to string, st *unix.Stat_t) error {
	xattrs, err := fileindex.XattrsOf(from)
	if err == nil {
		err = unix.Lchown(to, int(st.Uid), int(st.Gid))
	}
	// A new file inherits its directory's default ACL.
	_ = unix.Lremovexattr(to, "system.posix_acl_access")
	if err == nil && fileindex.TypeOf(st) != fileindex.Symlink {
		err = unix.Chmod(to, st.Mode&0o7777)
	}
	for _, x := range fileindex.Own(xattrs, nil) {
		if err == nil {
			err = unix.Lsetxattr(to, x.Name, []byte(x.Value), 0)
		}
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{st.Atim, st.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}
