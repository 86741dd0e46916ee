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

// madeHere is the origin of a file that the node made before an image had it.
// It equals no version, so the file stays deleted if the node deletes it.
var madeHere = &entry{mode: unix.S_IFSOCK}

func newHolder() *entry {
	return &entry{mode: unix.S_IFDIR, holder: true, children: map[string]*entry{}}
}

func (e *entry) unlessHolder() *entry {
	if e != nil && e.holder {
		return nil
	}
	return e
}

// withUnknownContent is an origin against which any content counts as an edit.
func (e *entry) withUnknownContent() *entry {
	return compose(&entry{sum: fileindex.Sum{1}}, e, e) // a file that was not hashed has the zero sum
}

func (e *entry) unlocked() *entry {
	free := *e
	free.locks = 0
	return &free
}

// put places an entry at a path below e, with holders on the way if need be.
func (e *entry) put(name string, leaf *entry) {
	dir, base := path.Split(strings.Trim(name, "/"))
	for part := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if !e.children[part].isDir() {
			e.children[part] = newHolder()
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
	root := newHolder()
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

// saveOrigins is atomic and durable. It leaves out the holders, which readList makes again.
func saveOrigins(list fileindex.List, dir string, root *entry) error {
	var lines []*fileindex.Entry
	var add func(name string, e *entry)
	add = func(name string, e *entry) {
		if !e.holder {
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

// reached moves each origin on to the one in goal, as far as the node's files
// show that they have got there.
func reached(origin, node, goal *entry) *entry {
	was := origin.unlessHolder()
	switch {
	case node == nil && goal.unlessHolder() == nil:
		return goal
	case !sameType(node, goal):
		return origin
	}
	var e *entry
	switch {
	case goal.holder && was.isDir():
		e = was
	case sameType(was, goal):
		e = compose(reachedPart(was, node, goal, (*entry).contentPart), reachedPart(was, node, goal, (*entry).ownerPart), reachedPart(was, node, goal, (*entry).accessPart))
	case same(node, goal):
		e = goal
	case node.isDir():
		e = newHolder()
	default:
		return origin
	}
	if !e.isDir() {
		return e
	}
	return e.withChildren(eachChild(func(name string) *entry {
		return reached(origin.child(name), node.child(name), goal.child(name))
	}, origin, goal))
}

func reachedPart[T comparable](origin, node, goal *entry, part func(*entry) T) *entry {
	if part(node) == part(goal) {
		return goal
	}
	return origin
}

// union has the paths of both trees, and the first one's version of those in both.
func union(first, second *entry) *entry {
	if !first.isDir() || !second.isDir() {
		return cmp.Or(first, second)
	}
	return cmp.Or(first.unlessHolder(), second).withChildren(eachChild(func(name string) *entry {
		return union(first.child(name), second.child(name))
	}, first, second))
}
