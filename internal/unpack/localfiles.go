package unpack

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// localFiles finds file contents in the local trees. It trusts their indexes, so the
// caller must hash the bytes that it takes.
type localFiles struct {
	roots []beneath.Dir
	// files are in order of size, sum and tree.
	files []localFile
}

type localFile struct {
	size int64
	sum  fileindex.Sum
	path string
	tree int
}

// maxCopies limits how many local files with the same size and sum are tried.
const maxCopies = 8

// errDamaged means that a local file is not what its index says.
var errDamaged = errors.New("a local file is damaged")

func openLocalFiles(local []Local) *localFiles {
	lf := &localFiles{}
	for _, l := range local {
		if err := lf.add(l); err != nil && !errors.Is(err, fs.ErrNotExist) {
			logrus.Warnf("Not reusing the files of an earlier tree: %v", err)
		}
	}
	slices.SortFunc(lf.files, func(a, b localFile) int {
		return cmp.Or(cmp.Compare(a.size, b.size), bytes.Compare(a.sum[:], b.sum[:]), cmp.Compare(a.tree, b.tree))
	})
	return lf
}

// add keeps the entries that it could read from a damaged index, since they are only hints.
func (lf *localFiles) add(l Local) error {
	root, err := beneath.Open(l.Root)
	if err != nil {
		return err
	}
	lf.roots = append(lf.roots, root)
	return fileindex.Files.Read(l.Index, func(e fileindex.Entry) error {
		if e.Type == fileindex.File && e.Size > 0 {
			lf.files = append(lf.files, localFile{e.Size, e.Sum, e.Path, len(lf.roots) - 1})
		}
		return nil
	})
}

func (lf *localFiles) close() {
	for _, root := range lf.roots {
		root.Close()
	}
}

func (lf *localFiles) ofSize(size int64) []localFile {
	from := sort.Search(len(lf.files), func(i int) bool { return lf.files[i].size >= size })
	to := sort.Search(len(lf.files), func(i int) bool { return lf.files[i].size > size })
	return lf.files[from:to]
}

// copies returns up to maxCopies local files whose index entries have this size and sum.
func (lf *localFiles) copies(size int64, sum fileindex.Sum) []localFile {
	files := lf.ofSize(size)
	from := sort.Search(len(files), func(i int) bool { return bytes.Compare(files[i].sum[:], sum[:]) >= 0 })
	to := from
	for to < len(files) && to < from+maxCopies && files[to].sum == sum {
		to++
	}
	return files[from:to]
}

// guessCloneSource picks the local file most likely to equal n before n's content is
// known: one of the same size, and if possible the same path.
func (lf *localFiles) guessCloneSource(n *inode) (localFile, bool) {
	files := lf.ofSize(n.Size)
	if len(files) == 0 {
		return localFile{}, false
	}
	const maxLooks = 4096
	rank := func(f localFile) int {
		if f.path == n.Path {
			return f.tree
		}
		return len(lf.roots) + f.tree
	}
	return slices.MinFunc(files[:min(len(files), maxLooks)], func(a, b localFile) int { return rank(a) - rank(b) }), true
}

// open gives errDamaged for a file that cannot be opened.
func (lf *localFiles) open(local localFile) (beneath.File, error) {
	f := beneath.File(-1)
	err := lf.roots[local.tree].In(local.path, func(dir beneath.Dir, name string) error {
		st, err := dir.Stat(name)
		if err != nil || fileindex.TypeOf(&st) != fileindex.File || st.Size != local.size {
			return errDamaged
		}
		f, err = dir.File(name)
		return err
	})
	if err != nil {
		return -1, errDamaged
	}
	return f, nil
}

func (lf *localFiles) with(local localFile, use func(beneath.File) error) error {
	f, err := lf.open(local)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(f)
}

// tryCopies calls use with each local copy of n's content, until one is not damaged.
func (lf *localFiles) tryCopies(n *inode, use func(beneath.File) error) error {
	for _, local := range lf.copies(n.Size, n.Sum) {
		if err := lf.with(local, use); !errors.Is(err, errDamaged) {
			return err
		}
	}
	return errDamaged
}

// checkCopy gives errDamaged unless the file has n's content.
func checkCopy(ctx context.Context, n *inode, f beneath.File) error {
	sum, err := fileindex.ReadSum(ctx, &localReader{file: f}, n.Size, nil)
	if err == nil && sum != n.Sum {
		return errDamaged
	}
	return err
}

// localReader turns a failure to read, such as a bad checksum on btrfs, into errDamaged.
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
