package deployment

import (
	"context"
	"os"
	"path/filepath"
	"reflect"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// LinkUnchanged makes each file of a finished tree a hard link to the parent's, where the two
// differ in nothing. It reads the parent's from the disk, so that damage is not passed on.
func LinkUnchanged(root, parent string) error {
	// Labels that a first boot sets would change the other tree's files too.
	for _, tree := range []string{root, parent} {
		if _, err := os.Lstat(filepath.Join(tree, labelsDue)); err == nil {
			return nil
		}
	}
	ours, err := beneath.Open(root)
	if err != nil {
		return err
	}
	defer ours.Close()
	theirs, err := beneath.Open(parent)
	if err != nil {
		return nil // it only costs space
	}
	defer theirs.Close()
	if _, err := os.Lstat(filepath.Join(root, Index)); err != nil {
		return nil
	}
	return fileindex.Files.Read(filepath.Join(root, Index), func(e fileindex.Entry) error {
		if e.Type != fileindex.File || e.Size == 0 {
			return nil
		}
		return ours.In(e.Path, func(dir beneath.Dir, name string) (err error) {
			_ = theirs.In(e.Path, func(old beneath.Dir, _ string) error {
				if isCopy(old, dir, name, e.Sum) {
					err = relink(old, dir, name, ours)
				}
				return nil
			})
			return err
		})
	})
}

// isCopy goes by the times too, which Python and make look at.
func isCopy(old, dir beneath.Dir, name string, sum fileindex.Sum) bool {
	a, errA := old.Stat(name)
	b, errB := dir.Stat(name)
	if errA != nil || errB != nil || a.Size != b.Size || a.Mode != b.Mode || a.Uid != b.Uid || a.Gid != b.Gid || a.Mtim != b.Mtim {
		return false
	}
	found, errA := fileindex.Describe(context.Background(), old, name, &a, fileindex.Disk)
	xattrs, errB := fileindex.ReadXattrs(dir, name)
	return errA == nil && errB == nil && found.Sum == sum && (len(xattrs)+len(found.Xattrs) == 0 || reflect.DeepEqual(found.Xattrs, xattrs))
}

// relink keeps the times of the directory as the image has them.
func relink(old, dir beneath.Dir, name string, top beneath.Dir) error {
	const temp = Dir + "/link"
	if unix.Linkat(int(old), name, int(top), temp, 0) != nil {
		return nil // as with too many links: the copy stays
	}
	st, err := dir.Stat(".")
	if err == nil {
		err = unix.Renameat(int(top), temp, int(dir), name)
	}
	if err == nil {
		err = unix.UtimesNanoAt(int(dir), ".", []unix.Timespec{st.Atim, st.Mtim}, 0)
	}
	return beneath.Failure("share", name, err)
}
