package unpack

import (
	"hash/maphash"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// markUnchanged marks the files that a snapshot already has, according to the index of the tree that it was
// taken from. A marked file is neither read nor written. A directory is marked only if all of its entries can
// stay as they are.
func (j *job) markUnchanged(t *tree, plan *plan) {
	type twins struct {
		count int
		// same is the new tree's inode that equals one of them in path and attributes.
		same *inode
	}
	// The index does not record hard links. So group the names that could be links to one file, and later mark
	// only those that are alone in their group.
	alike, seed := map[uint64]twins{}, maphash.MakeSeed()
	held, sameDirs, stale := map[*inode]bool{}, map[*inode]bool{}, map[*inode]bool{}
	err := fileindex.Files.Read(j.options.Local[0].Index, func(e fileindex.Entry) error {
		n := t.lookup(e.Path)
		if n == nil || n.Path != e.Path || n.Type != e.Type {
			parent, _ := split(e.Path)
			n, stale[t.lookup(parent)] = nil, true
		}
		// This name will be removed, so it does not matter if it is a hard link.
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
	// Skip the root, which has files that no index lists.
	for _, dir := range plan.dirs[1:] {
		dir.unchanged = sameDirs[dir] && !stale[dir]
		for child := range dir.children.all() {
			dir.unchanged = dir.unchanged && (held[child.inode] || !child.isDir() && child.unchanged)
		}
	}
}

// identity holds the properties that two hard links to one file always share.
type identity struct {
	sum     fileindex.Sum
	link    string
	seconds int64
	nanos   int32
}
