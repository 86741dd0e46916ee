package fat

import (
	"io/fs"
	"path"
)

// Free is the number of bytes that Replace could use.
func (v *Volume) Free() int64 { return int64(v.freeUnowned()) * v.cluster }

// Sizes gives the room that each file takes, by its path.
func (v *Volume) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	var walk func(dir string, n *node)
	walk = func(dir string, n *node) {
		for _, child := range n.children {
			if name := path.Join(dir, child.name); child.isDir {
				walk(name, child)
			} else {
				sizes[name] = int64(len(child.clusters)) * v.cluster
			}
		}
	}
	walk("", v.root)
	return sizes
}

// Remove deletes a file in place, and so works on a volume that is too full for Replace.
// A power cut at most leaves clusters that the next Replace frees.
func (v *Volume) Remove(name string) error {
	dir, n := v.root, v.find(name)
	if n == nil || n.isDir {
		return fs.ErrNotExist
	}
	if parent := path.Dir(name); parent != "." {
		dir = v.find(parent)
	}
	entries, err := v.read(dir.clusters)
	if err != nil {
		return err
	}
	for at := n.endsAt - len(n.entries); at < n.endsAt; at += entrySize {
		entries[at] = deleted
		if err := v.writeSectorOf(dir, entries, int64(at)); err != nil {
			return err
		}
	}
	if err := v.device.Sync(); err != nil {
		return err
	}
	dir.drop(n)
	return v.releaseUnowned()
}
