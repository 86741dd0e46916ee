package etcmerge

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// entry is a file of any type. A nil entry is a file that is absent.
type entry struct {
	mode     uint32 // type and permissions, as stat gives them
	uid, gid uint32
	device   uint64
	mtime    unix.Timespec
	target   string
	xattrs   []fileindex.Xattr // sorted by name
	children map[string]*entry

	size   int64
	sum    [sha256.Size]byte // set by hash
	source string            // the file that holds the content
	data   []byte            // the content, when there is no source
}

func (e *entry) is(kind uint32) bool { return e != nil && e.mode&unix.S_IFMT == kind }
func (e *entry) isDir() bool         { return e.is(unix.S_IFDIR) }
func (e *entry) isFile() bool        { return e.is(unix.S_IFREG) }

func (e *entry) child(name string) *entry {
	if e == nil {
		return nil
	}
	return e.children[name]
}

// names lists, in order, the children that any of the entries has.
func names(entries ...*entry) []string {
	var all []string
	for _, e := range entries {
		if e != nil {
			all = slices.AppendSeq(all, maps.Keys(e.children))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// same ignores times, which every image build changes, and children.
func same(a, b *entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.mode == b.mode && a.uid == b.uid && a.gid == b.gid && a.device == b.device &&
		a.target == b.target && a.sum == b.sum && slices.Equal(a.xattrs, b.xattrs)
}

func sameTree(a, b *entry) bool {
	return same(a, b) && (a == nil || maps.EqualFunc(a.children, b.children, sameTree))
}

// without removes the paths that match a pattern.
func (e *entry) without(patterns ...string) *entry {
	for _, pattern := range patterns {
		head, rest, nested := strings.Cut(strings.Trim(pattern, "/"), "/")
		for _, name := range names(e) {
			if ok, _ := path.Match(head, name); !ok && head != name {
				continue
			}
			if nested {
				e.children[name].without(rest)
			} else {
				delete(e.children, name)
			}
		}
	}
	return e
}

func (e *entry) each(visit func(*entry) error) error {
	if err := visit(e); err != nil {
		return err
	}
	for _, child := range e.children {
		if err := child.each(visit); err != nil {
			return err
		}
	}
	return nil
}

func (e *entry) open() (io.ReadCloser, error) {
	if e.source == "" {
		return io.NopCloser(bytes.NewReader(e.data)), nil
	}
	return os.OpenFile(e.source, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

func (e *entry) content() ([]byte, error) {
	if !e.isFile() {
		return nil, nil
	}
	r, err := e.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func (e *entry) hash() error {
	if !e.isFile() {
		return nil
	}
	r, err := e.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a live /etc has short-lived files
	} else if err != nil {
		return err
	}
	defer r.Close()
	h := sha256.New()
	_, err = io.Copy(h, r)
	h.Sum(e.sum[:0])
	return err
}

// load reads a directory's tree. Only dir itself may be a link.
func load(dir string) (*entry, error) {
	if dir == "" {
		return nil, &fs.PathError{Op: "open", Err: unix.ENOENT}
	}
	return loadEntry(dir + "/.")
}

// loadHashed is load for trees that will be compared.
func loadHashed(dir string) (*entry, error) {
	root, err := load(dir)
	if err != nil {
		return nil, err
	}
	return root, root.each((*entry).hash)
}

func loadEntry(name string) (*entry, error) {
	var st unix.Stat_t
	if err := unix.Lstat(name, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: filepath.Clean(name), Err: err}
	}
	e := &entry{mode: st.Mode, uid: st.Uid, gid: st.Gid, mtime: st.Mtim}
	var err error
	if e.xattrs, err = fileindex.XattrsOf(name); err != nil {
		return nil, err
	}
	switch e.mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.source, e.size = name, st.Size
	case unix.S_IFLNK:
		e.target, err = os.Readlink(name)
	case unix.S_IFDIR:
		e.children, err = loadChildren(name)
	default:
		e.device = st.Rdev
	}
	return e, err
}

func loadChildren(dir string) (map[string]*entry, error) {
	list, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	children := make(map[string]*entry, len(list))
	for _, item := range list {
		child, err := loadEntry(filepath.Join(dir, item.Name()))
		switch {
		case errors.Is(err, fs.ErrNotExist), child.is(unix.S_IFSOCK):
			// Gone already, or of no use without the process behind it.
		case err != nil:
			return nil, err
		default:
			children[item.Name()] = child
		}
	}
	return children, nil
}
