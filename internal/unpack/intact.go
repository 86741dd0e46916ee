package unpack

import (
	"hash/maphash"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// markUnchanged notes what a snapshot has already, going by the index of the tree
// that it was taken from. What is marked is neither read nor written. A directory
// is marked only if all of its names can stay as they are.
func (j *job) markUnchanged(t *tree, plan *plan) {
	type twins struct {
		count int
		// same is the inode that has all the attributes and the path of one of them.
		same *inode
	}
	// The index does not say which names are one file. Those that differ in any way are not.
	alike, seed := map[uint64]twins{}, maphash.MakeSeed()
	held, sameDirs, stale := map[*inode]bool{}, map[*inode]bool{}, map[*inode]bool{}
	err := fileindex.Files.Read(j.options.Local[0].Index, func(e fileindex.Entry) error {
		n := t.lookup(e.Path)
		if n == nil || n.Path != e.Path || n.Type != e.Type {
			parent, _ := split(e.Path)
			n, stale[t.lookup(parent)] = nil, true
		}
		// Such a name is removed, and so shares no file with another.
		if n == nil && !j.selection.takes(e.Path) {
			return nil
		}
		same := n != nil && n.Equal(&e)
		if e.Type == fileindex.Dir {
			held[n], sameDirs[n] = true, same
			return nil
		}
		key := maphash.Comparable(seed, identity{e.Sum, e.Link, e.Seconds, e.Nanos})
		found := twins{count: alike[key].count + 1}
		if same {
			found.same = n
		}
		alike[key] = found
		return nil
	})
	if err != nil {
		logrus.Debugf("Reading all files back: %v", err)
		return
	}
	for _, found := range alike {
		if n := found.same; n != nil && found.count == 1 && n.names == 1 && n.stored == 0 {
			n.unchanged = true
		}
	}
	// The root has files that no index lists.
	for _, dir := range plan.dirs[1:] {
		dir.unchanged = sameDirs[dir] && !stale[dir]
		for child := range dir.children.all() {
			dir.unchanged = dir.unchanged && (held[child.inode] || !child.isDir() && child.unchanged)
		}
	}
}

// identity is what two names of one file cannot differ in.
type identity struct {
	sum     fileindex.Sum
	link    string
	seconds int64
	nanos   int32
}
