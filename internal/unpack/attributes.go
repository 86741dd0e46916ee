package unpack

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// setAttributes changes only what differs. That saves two system calls for most files, and keeps a snapshot's
// inode shared with its parent.
func setAttributes(dir beneath.Dir, name string, want, have *fileindex.Entry) error {
	found := fileindex.Own(have.Xattrs, want.Xattrs)
	// A chown clears setuid bits and capabilities, and a mode and an ACL overwrite each other. So if one step
	// runs, the later ones must run too.
	newOwner := have.UID != want.UID || have.GID != want.GID
	if newOwner {
		if err := unix.Fchownat(int(dir), name, int(want.UID), int(want.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return writeFailure(want.Path, "set the owner of", err)
		}
	}
	if newOwner || have.Mode != want.Mode || !slices.Equal(found, want.Xattrs) {
		if err := setAccess(dir, name, want, found); err != nil {
			return err
		}
	}
	if have.Seconds == want.Seconds && have.Nanos == want.Nanos {
		return nil
	}
	when, err := unix.TimeToTimespec(time.Unix(want.Seconds, int64(want.Nanos)))
	if err == nil {
		err = unix.UtimesNanoAt(int(dir), name, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
	}
	return writeFailure(want.Path, "set the time of", err)
}

func setAccess(dir beneath.Dir, name string, want *fileindex.Entry, found []fileindex.Xattr) error {
	for _, x := range found {
		if err := unix.Lremovexattr(dir.Path(name), x.Name); err != nil && !errors.Is(err, unix.ENODATA) {
			return writeFailure(want.Path, "remove the xattr "+quote(x.Name)+" of", err)
		}
	}
	if want.Type != fileindex.Symlink {
		if err := unix.Fchmodat(int(dir), name, uint32(want.Mode), 0); err != nil {
			return writeFailure(want.Path, "set the mode of", err)
		}
	}
	for _, x := range want.Xattrs {
		if err := unix.Lsetxattr(dir.Path(name), x.Name, []byte(x.Value), 0); err != nil {
			return writeFailure(want.Path, "set the xattr "+quote(x.Name)+" of", err)
		}
	}
	return nil
}

// finishDir gives an open directory its attributes.
func finishDir(dir beneath.Dir, want *fileindex.Entry) error {
	st, err := dir.Stat(".")
	if err != nil {
		return err
	}
	have, err := fileindex.Describe(context.Background(), dir, ".", &st, fileindex.Cache)
	if err != nil {
		return err
	}
	return setAttributes(dir, ".", want, &have)
}

// readBack updates e with the mode and attributes that the kernel has stored. For ACLs and capabilities those
// can differ from what was set.
func readBack(top beneath.Dir, e *fileindex.Entry) error {
	return top.In(e.Path, func(dir beneath.Dir, name string) error {
		st, err := dir.Stat(name)
		if err != nil {
			return err
		}
		found, err := fileindex.ReadXattrs(dir, name)
		e.Mode, e.Xattrs = uint16(st.Mode&0o7777), fileindex.Own(found, e.Xattrs)
		return err
	})
}
