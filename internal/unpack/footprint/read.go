package footprint

import (
	"errors"
	"io/fs"
	"math"
	"path"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Read lists a directory on disk, without sums. A file that vanishes meanwhile
// is left out, and a missing directory is an empty tree.
func Read(dir string) (Files, error) {
	top, err := beneath.Open(dir)
	if err != nil {
		return nil, unlessMissing(err)
	}
	defer top.Close()
	r := reader{seen: map[uint64]bool{}}
	err = r.add(top, ".", ".")
	return r.files, err
}

type reader struct {
	files Files
	// seen has the numbers of the inodes.
	seen map[uint64]bool
}

func (r *reader) add(parent beneath.Dir, name, fullPath string) error {
	st, err := parent.Stat(name)
	if err != nil {
		return err
	}
	xattrs, err := fileindex.ReadXattrs(parent, name)
	if err != nil {
		return err
	}
	f := File{Path: fullPath, Type: fileindex.TypeOf(&st), Size: st.Size, Xattrs: XattrSize(xattrs), Hardlink: r.seen[st.Ino]}
	if f.Type == fileindex.File {
		f.Holes = max(0, st.Size-st.Blocks*512)
	}
	r.files, r.seen[st.Ino] = append(r.files, f), true
	if f.Type != fileindex.Dir {
		return nil
	}
	dir, err := parent.Sub(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Names()
	for i := 0; i < len(names) && err == nil; i++ {
		err = unlessMissing(r.add(dir, names[i], path.Join(fullPath, names[i])))
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Free gives what is free on the filesystem of a path, and its size in bytes.
func Free(path string) (free Usage, size int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return free, 0, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	if st.Files == 0 {
		st.Ffree = math.MaxInt32 // btrfs makes inodes as it needs them
	}
	return Usage{int64(st.Bavail) * st.Bsize, int64(st.Ffree)}, int64(st.Blocks) * st.Bsize, nil
}
