package unpack

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// dirent is a name in a directory. layer is the last layer that created it, or anything under it.
type dirent struct {
	*inode
	name  string
	layer int16
}

// directory maps names to dirents in less than half the memory of a Go map. A nil directory is empty.
type directory struct {
	// sorted is in order of name. A name that was removed stays, with no inode.
	sorted []dirent
	// recent has the names that were added since the last sort.
	recent map[string]dirent
}

func byName(d dirent, name string) int { return strings.Compare(d.name, name) }

// get gives a dirent with no inode for a name that is not there.
func (d *directory) get(name string) dirent {
	if d == nil {
		return dirent{}
	}
	if i, found := slices.BinarySearchFunc(d.sorted, name, byName); found {
		return d.sorted[i]
	}
	return d.recent[name]
}

// set takes constant time on average, since it sorts only after the directory has grown by an eighth.
func (d *directory) set(e dirent) {
	switch i, found := slices.BinarySearchFunc(d.sorted, e.name, byName); {
	case found:
		d.sorted[i] = e
	case len(d.sorted) < 64:
		d.sorted = slices.Insert(d.sorted, i, e)
	default:
		if d.recent == nil {
			d.recent = map[string]dirent{}
		}
		if d.recent[e.name] = e; len(d.recent) > len(d.sorted)/8 {
			d.sort()
		}
	}
}

func (d *directory) remove(name string) { d.set(dirent{name: name}) }

func (d *directory) sort() {
	merged, rest := make([]dirent, 0, len(d.sorted)+len(d.recent)), d.sorted
	for _, name := range slices.Sorted(maps.Keys(d.recent)) {
		before, _ := slices.BinarySearchFunc(rest, name, byName)
		merged, rest = append(append(merged, rest[:before]...), d.recent[name]), rest[before:]
	}
	d.sorted, d.recent = slices.DeleteFunc(append(merged, rest...), func(e dirent) bool { return e.inode == nil }), nil
}

// all gives the names in order. The loop may remove them, and must not add any.
func (d *directory) all() iter.Seq[dirent] {
	return func(yield func(dirent) bool) {
		if d == nil {
			return
		}
		if len(d.recent) > 0 || slices.ContainsFunc(d.sorted, func(e dirent) bool { return e.inode == nil }) {
			d.sort()
		}
		for _, e := range d.sorted {
			if e.inode != nil && !yield(e) {
				return
			}
		}
	}
}
