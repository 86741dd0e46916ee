// Package overlay makes a running system's read-only directories writable, in memory.
package overlay

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// source identifies our mounts in the mount table.
const source = "osupgrade-usr-overlay"

// Dirs are the directories that a package manager writes to. The alternatives are writable anyway, but without
// an overlay they would point at missing programs after the reboot. /usr is last, so an overlay there shows
// that all are done.
var Dirs = slices.Concat(merge.PackageDatabases,
	[]string{merge.Alternatives, "/var/lib/alternatives", "/etc/alternatives", "/bin", "/sbin", "/lib", "/lib64", "/usr"})

// Covers reports whether dir has an overlay of ours.
func Covers(dir string) (bool, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir || m.Source != source, false })
	return len(mounts) > 0, err
}

// Cover mounts an overlay on each of the directories that exists and has none yet, and reports whether it
// mounted any. Writes go to a tmpfs at scratch. Calls must not overlap.
func Cover(scratch string, dirs []string) (changed bool, err error) {
	if err := mountScratch(scratch); err != nil {
		return false, err
	}
	for i, dir := range dirs {
		info, err := os.Lstat(dir)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || err == nil && !info.IsDir() {
			continue // a link points into one of the other directories
		} else if err != nil {
			return changed, err
		}
		covered, err := Covers(dir)
		if err == nil && !covered {
			changed, err = true, cover(dir, filepath.Join(scratch, strconv.Itoa(i)))
		}
		if err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// mountScratch mounts a separate tmpfs, so that packages cannot fill /run, which systemd needs.
func mountScratch(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	mounted, err := mountinfo.Mounted(dir)
	if err == nil && !mounted {
		err = mount("tmpfs", dir, "tmpfs", 0, "mode=700,size=50%")
	}
	if err != nil {
		return err
	}
	return discardUnfinished(dir)
}

// discardUnfinished unmounts the drafts that a killed run left. It makes them private first, or the unmount
// would propagate to the original mounts.
func discardUnfinished(scratch string) error {
	if err := mount("", scratch, "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	drafts, err := filepath.Glob(scratch + "/*/draft")
	for _, draft := range drafts {
		if unmountErr := unix.Unmount(draft, unix.MNT_DETACH); !errors.Is(unmountErr, unix.EINVAL) {
			err = errors.Join(err, os.NewSyscallError("umount", unmountErr))
		}
	}
	return err
}

// cover assembles the overlay in a draft directory, together with the mounts that it would hide, such as
// /usr/local. Then it moves all of it into place in one step.
func cover(dir, home string) error {
	upper, work, draft := home+"/upper", home+"/work", home+"/draft"
	for _, name := range []string{upper, work, draft} {
		if err := os.MkdirAll(name, 0o700); err != nil {
			return err
		}
	}
	if err := copyAttributes(upper, dir); err != nil {
		return err
	}
	inside, err := mountsBelow(dir)
	if err != nil {
		return err
	}
	// Package managers rename directories, which needs redirect_dir.
	if err := mount(source, draft, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work+",redirect_dir=on"); err != nil {
		return err
	}
	for _, point := range inside {
		if err := mount(point, draft+strings.TrimPrefix(point, dir), "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return err
		}
	}
	if err := mount("", draft, "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return mount(draft, dir, "", unix.MS_MOVE, "")
}

// copyAttributes copies the owner, mode and label, since an overlay's top directory takes those
// from the upper directory.
func copyAttributes(to, from string) error {
	var st unix.Stat_t
	if err := unix.Stat(from, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: from, Err: err}
	}
	xattrs, err := fileindex.XattrsOf(from)
	for _, x := range xattrs {
		if x.Name == "security.selinux" {
			err = os.NewSyscallError("setxattr", unix.Setxattr(to, x.Name, []byte(x.Value), 0))
		}
	}
	return errors.Join(err, os.Chown(to, int(st.Uid), int(st.Gid)), os.NewSyscallError("chmod", unix.Chmod(to, st.Mode&0o7777)))
}

// mountsBelow lists the mount points directly inside the mount that shows at dir.
func mountsBelow(dir string) (points []string, err error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		if uint64(m.Parent) == st.Mnt_id && m.Mountpoint != dir {
			points = append(points, m.Mountpoint)
		}
	}
	return points, err
}

func mount(what, dir, kind string, flags uintptr, options string) error {
	if err := unix.Mount(what, dir, kind, flags, options); err != nil {
		return &fs.PathError{Op: "mount", Path: dir, Err: err}
	}
	return nil
}
