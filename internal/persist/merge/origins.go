package merge

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// madeHere is the origin of a file that the node made before any image had it. It equals
// no real file, so if the node deletes the file it stays deleted.
var madeHere = &entry{mode: unix.S_IFSOCK}

func newPlaceholder() *entry {
	return &entry{mode: unix.S_IFDIR, placeholder: true, children: map[string]*entry{}}
}

func (e *entry) unlessPlaceholder() *entry {
	if e != nil && e.placeholder {
		return nil
	}
	return e
}

// withUnknownContent returns an origin that differs from every content, so that the node's file counts as edited.
func (e *entry) withUnknownContent() *entry {
	return compose(&entry{sum: fileindex.Sum{1}}, e, e) // a file that was not hashed has the zero sum
}

func (e *entry) unlocked() *entry {
	free := *e
	free.locks = 0
	return &free
}

// put places an entry at a path below e, and adds placeholders for missing parents. A nil leaf removes the path.
func (e *entry) put(name string, leaf *entry) {
	dir, base := path.Split(strings.Trim(name, "/"))
	for part := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if !e.children[part].isDir() {
			e.children[part] = newPlaceholder()
		}
		e = e.children[part]
	}
	if delete(e.children, base); leaf != nil {
		e.children[base] = leaf
	}
}

var modeOfType = map[fileindex.Type]uint32{
	fileindex.File: unix.S_IFREG, fileindex.Dir: unix.S_IFDIR, fileindex.Symlink: unix.S_IFLNK, fileindex.Char: unix.S_IFCHR,
	fileindex.Block: unix.S_IFBLK, fileindex.Fifo: unix.S_IFIFO, fileindex.Socket: unix.S_IFSOCK,
}

// readList makes a tree of the paths in a list that want accepts.
func readList(list fileindex.List, dir string, want func(name string) bool) (*entry, error) {
	root := newPlaceholder()
	err := list.Read(dir, func(line fileindex.Entry) error {
		if !want(line.Path) {
			return nil
		}
		e := &entry{mode: modeOfType[line.Type] | uint32(line.Mode), uid: line.UID, gid: line.GID, target: line.Link, xattrs: line.Xattrs, sum: line.Sum}
		switch line.Type {
		case fileindex.File:
			e.size = line.Size
		case fileindex.Char, fileindex.Block:
			e.device = uint64(line.Size)
		case fileindex.Socket:
			e = madeHere
		case fileindex.Dir:
			e.children = map[string]*entry{}
			if early := root.at(line.Path); early != nil {
				maps.Copy(e.children, early.children)
			}
		}
		root.put(line.Path, e)
		return nil
	})
	return root, err
}

func readOrigins(list fileindex.List, dir string) (*entry, error) {
	return readList(list, dir, func(string) bool { return true })
}

// saveOrigins is atomic and durable. It leaves out the placeholders, which readList adds again.
func saveOrigins(list fileindex.List, dir string, root *entry) error {
	var lines []*fileindex.Entry
	var add func(name string, e *entry)
	add = func(name string, e *entry) {
		if !e.placeholder {
			lines = append(lines, &fileindex.Entry{
				Path: name, Type: fileindex.TypeOf(&unix.Stat_t{Mode: e.mode}), Mode: uint16(e.mode & 0o7777), UID: e.uid, GID: e.gid,
				Link: e.target, Xattrs: e.xattrs, Sum: e.sum, Size: cmp.Or(e.size, int64(e.device)),
			})
		}
		for _, child := range names(e) {
			add(filepath.Join(name, child), e.children[child])
		}
	}
	for _, name := range names(root) {
		add(name, root.children[name])
	}
	return list.Replace(dir, lines)
}

// advanceOrigins returns the origins after a merge towards goal that may have been interrupted. A path gets
// its origin from goal only if the node's file shows that the merge has reached it.
func advanceOrigins(origin, node, goal *entry) *entry {
	was := origin.unlessPlaceholder()
	switch {
	case node == nil && goal.unlessPlaceholder() == nil:
		return goal
	case !sameType(node, goal):
		return origin
	}
	var e *entry
	switch {
	case goal.placeholder && was.isDir():
		e = was
	case sameType(was, goal):
		e = compose(advancePart(was, node, goal, (*entry).contentPart), advancePart(was, node, goal, (*entry).ownerPart), advancePart(was, node, goal, (*entry).accessPart))
	case same(node, goal):
		e = goal
	case node.isDir():
		e = newPlaceholder()
	default:
		return origin
	}
	if !e.isDir() {
		return e
	}
	return e.withChildren(eachChild(func(name string) *entry {
		return advanceOrigins(origin.child(name), node.child(name), goal.child(name))
	}, origin, goal))
}

func advancePart[T comparable](origin, node, goal *entry, part func(*entry) T) *entry {
	if part(node) == part(goal) {
		return goal
	}
	return origin
}

// union returns a tree with the paths of both. Where both have a path, it takes the first one's version.
func union(first, second *entry) *entry {
	if !first.isDir() || !second.isDir() {
		return cmp.Or(first, second)
	}
	return cmp.Or(first.unlessPlaceholder(), second).withChildren(eachChild(func(name string) *entry {
		return union(first.child(name), second.child(name))
	}, first, second))
}
