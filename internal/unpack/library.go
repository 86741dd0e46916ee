package unpack

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// library finds contents in the local trees. It knows only what their indexes
// claim: whoever takes bytes from it checks them.
type library struct {
	roots []beneath.Dir
	// files are in order of size, sum and tree.
	files []heldFile
}

type heldFile struct {
	size int64
	sum  fileindex.Sum
	path string
	tree int
}

// maxCopies bounds the search among files that claim the same content.
const maxCopies = 8

// errDamaged means that a local file is not what its index says.
var errDamaged = errors.New("a local file is damaged")

func openLibrary(local []Local) *library {
	lib := &library{}
	for _, l := range local {
		if err := lib.add(l); err != nil && !errors.Is(err, fs.ErrNotExist) {
			logrus.Warnf("Not reusing the files of an earlier tree: %v", err)
		}
	}
	slices.SortFunc(lib.files, func(a, b heldFile) int {
		return cmp.Or(cmp.Compare(a.size, b.size), bytes.Compare(a.sum[:], b.sum[:]), cmp.Compare(a.tree, b.tree))
	})
	return lib
}

// add keeps what it could read of a damaged index, as these are only hints.
func (lib *library) add(l Local) error {
	root, err := beneath.Open(l.Root)
	if err != nil {
		return err
	}
	lib.roots = append(lib.roots, root)
	return fileindex.Files.Read(l.Index, func(e fileindex.Entry) error {
		if e.Type == fileindex.File && e.Size > 0 {
			lib.files = append(lib.files, heldFile{e.Size, e.Sum, e.Path, len(lib.roots) - 1})
		}
		return nil
	})
}

func (lib *library) close() {
	for _, root := range lib.roots {
		root.Close()
	}
}

func (lib *library) ofSize(size int64) []heldFile {
	from := sort.Search(len(lib.files), func(i int) bool { return lib.files[i].size >= size })
	to := sort.Search(len(lib.files), func(i int) bool { return lib.files[i].size > size })
	return lib.files[from:to]
}

// copies gives some of the files that claim a content.
func (lib *library) copies(size int64, sum fileindex.Sum) []heldFile {
	files := lib.ofSize(size)
	from := sort.Search(len(files), func(i int) bool { return bytes.Compare(files[i].sum[:], sum[:]) >= 0 })
	to := from
	for to < len(files) && to < from+maxCopies && files[to].sum == sum {
		to++
	}
	return files[from:to]
}

// likeliest guesses at a file's local twin before its content is known.
func (lib *library) likeliest(n *inode) (heldFile, bool) {
	files := lib.ofSize(n.Size)
	if len(files) == 0 {
		return heldFile{}, false
	}
	const maxLooks = 4096
	rank := func(f heldFile) int {
		if f.path == n.Path {
			return f.tree
		}
		return len(lib.roots) + f.tree
	}
	return slices.MinFunc(files[:min(len(files), maxLooks)], func(a, b heldFile) int { return rank(a) - rank(b) }), true
}

// with opens a local file for use. A file that cannot be opened gives errDamaged.
func (lib *library) with(held heldFile, use func(beneath.File) error) error {
	f := beneath.File(-1)
	err := lib.roots[held.tree].In(held.path, func(dir beneath.Dir, name string) error {
		st, err := dir.Stat(name)
		if err != nil || fileindex.TypeOf(&st) != fileindex.File || st.Size != held.size {
			return errDamaged
		}
		f, err = dir.File(name)
		return err
	})
	if err != nil {
		return errDamaged
	}
	defer f.Close()
	return use(f)
}

// supply offers the copies of n's content to use, until one is not damaged.
func (lib *library) supply(n *inode, use func(beneath.File) error) error {
	for _, held := range lib.copies(n.Size, n.Sum) {
		if err := lib.with(held, use); !errors.Is(err, errDamaged) {
			return err
		}
	}
	return errDamaged
}

// localReader makes a failure to read, such as a bad checksum on btrfs, errDamaged.
type localReader struct {
	file   beneath.File
	offset int64
}

func (r *localReader) Read(p []byte) (int, error) {
	n, err := r.file.ReadAt(p, r.offset)
	r.offset += int64(n)
	if err != nil {
		return n, errDamaged
	}
	return n, nil
}
