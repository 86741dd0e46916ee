package fat

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ErrFull means that the new files do not fit beside the old ones.
var ErrFull = errors.New("it has no room for the new files beside the old")

// Replace writes files below a top-level directory, either all of them or none. A nil content deletes a file. top
// must be an upper-case 8.3 name. The Volume must not be used afterwards.
//
// The files, and a copy of each directory below top, go into free clusters. Then top's entry is changed to point
// at the copy. At worst, a power cut leaves lost clusters, which the next Replace frees.
func (v *Volume) Replace(top string, files map[string][]byte) error {
	v.freeUnowned()
	root, err := v.read(v.root.clusters)
	if err != nil {
		return err
	}
	dir, err := v.topDirectory(top, root)
	if err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := dir.put(strings.Split(path, "/"), files[path]); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	free := uint32(firstCluster)
	if err := v.write(dir, 0, &free); err != nil {
		return err
	}
	if err := v.flushTables(); err != nil {
		return err
	}

	at := int64(dir.endsAt - entrySize)
	copy(root[at:], dir.own())
	if err := v.writeSectorOf(v.root, root, at); err != nil {
		return err
	}
	if err := v.device.Sync(); err != nil {
		return err
	}
	return v.releaseUnowned()
}

// writeSectorOf writes the one sector of a directory's entries that holds the offset at.
func (v *Volume) writeSectorOf(dir *node, entries []byte, at int64) error {
	at -= at % v.sector
	_, err := v.device.WriteAt(entries[at:at+v.sector], v.offset(dir.clusters[at/v.cluster])+at%v.cluster)
	return err
}

// releaseUnowned frees, on the disk, the clusters that belong to no file.
func (v *Volume) releaseUnowned() error {
	if err := v.saveFreeCount(v.freeUnowned()); err != nil {
		return err
	}
	return v.flushTables()
}

func (v *Volume) topDirectory(name string, root []byte) (*node, error) {
	dir := v.root.child(name)
	for at := 0; dir == nil && at < len(root); at += entrySize {
		if root[at] == 0 || root[at] == deleted {
			dir = v.root.add(name, true)
			dir.endsAt = at + entrySize
		}
	}
	if dir == nil || !dir.isDir {
		return nil, ErrDamaged
	}
	return dir, nil
}

func (n *node) put(path []string, content []byte) error {
	child, isDir := n.child(path[0]), len(path) > 1
	switch {
	case child == nil && content == nil:
		return nil
	case child == nil:
		child = n.add(path[0], isDir)
	case child.isDir != isDir:
		return errors.New("a file and a directory would have one name")
	}
	if isDir {
		return child.put(path[1:], content)
	}
	if child.content = content; content == nil {
		n.drop(child)
	}
	return nil
}

func (n *node) drop(child *node) {
	n.children = slices.DeleteFunc(n.children, func(c *node) bool { return c == child })
}

// write gives a directory or a changed file new clusters, from free on.
func (v *Volume) write(n *node, parent uint32, free *uint32) error {
	if !n.isDir && n.content == nil {
		return nil
	}
	size := len(n.content)
	if n.isDir {
		size = 2 * entrySize
		for _, child := range n.children {
			size += len(child.entries)
		}
	}
	if err := v.allocate(n, size, free); err != nil {
		return err
	}
	content := n.content
	if n.isDir {
		content = append(pointAt(newEntry(".          ", true), n.first), pointAt(newEntry("..         ", true), parent)...)
		for _, child := range n.children {
			if err := v.write(child, n.first, free); err != nil {
				return err
			}
			content = append(content, child.entries...)
		}
	}
	le.PutUint32(pointAt(n.own(), n.first)[28:], uint32(len(n.content)))
	padded := make([]byte, int64(len(n.clusters))*v.cluster)
	copy(padded, content)
	return v.eachRun(n.clusters, padded, v.device.WriteAt)
}

func (v *Volume) allocate(n *node, size int, free *uint32) error {
	n.first, n.clusters = 0, nil
	for ; int64(len(n.clusters))*v.cluster < int64(size); *free++ {
		switch {
		case *free >= v.end:
			return ErrFull
		case v.next(*free) != 0:
			continue
		case n.first == 0:
			n.first = *free
		default:
			v.setNext(n.clusters[len(n.clusters)-1], *free)
		}
		v.setNext(*free, endOfChain)
		n.clusters = append(n.clusters, *free)
	}
	return nil
}

// freeUnowned changes the table in memory, and counts the free clusters.
func (v *Volume) freeUnowned() (free uint32) {
	owned := make([]bool, v.end)
	for nodes := []*node{v.root}; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].children...) {
		for _, c := range nodes[0].clusters {
			owned[c] = true
		}
	}
	for c := uint32(firstCluster); c < v.end; c++ {
		if !owned[c] && v.next(c) != badCluster {
			v.setNext(c, 0)
			free++
		}
	}
	return free
}

// flushTables writes the sectors of the FATs that differ. The chains of files in use do not change, so a power cut
// does no harm.
func (v *Volume) flushTables() error {
	stored := make([]byte, len(v.table))
	for _, start := range v.tablesAt {
		if _, err := v.device.ReadAt(stored, start); err != nil {
			return err
		}
		for at := int64(0); at < int64(len(stored)); at += v.sector {
			if sector := v.table[at : at+v.sector]; !bytes.Equal(sector, stored[at:at+v.sector]) {
				if _, err := v.device.WriteAt(sector, start+at); err != nil {
					return err
				}
			}
		}
	}
	return v.device.Sync()
}

// saveFreeCount keeps the hint in the FSInfo sector true.
func (v *Volume) saveFreeCount(free uint32) error {
	const freeField = 488
	info := make([]byte, v.sector)
	if _, err := v.device.ReadAt(info, v.infoAt); err != nil || string(info[:4]) != "RRaA" {
		return err
	}
	le.PutUint32(info[freeField:], free)
	_, err := v.device.WriteAt(info, v.infoAt)
	return err
}
