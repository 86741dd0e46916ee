package merge

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// moveAlong reports whether a directory can give way to the image's link, with
// what the node added to it moving to where the link leads. If so it plans the moves.
func (m *merger) moveAlong(s sides) bool {
	if m.canMove == nil || !s.node.isDir() || !s.next.is(unix.S_IFLNK) {
		return false
	}
	target := s.next.target
	if !path.IsAbs(target) {
		target = path.Join(path.Dir(s.name), target)
	}
	added, only := additions(path.Clean(target), s.origin, s.node)
	if !only || slices.ContainsFunc(added, func(e namedEntry) bool { return !m.canMove(s.name, e.name) }) {
		return false
	}
	m.moves, m.movedDirs = append(m.moves, added...), append(m.movedDirs, s.name)
	return true
}

// additions lists below name what the node has added, and whether that is all that it did.
func additions(name string, origin, node *entry) (added []namedEntry, only bool) {
	if origin == nil {
		return []namedEntry{{name, node}}, true
	}
	if !same(origin, node) || node.isLocked() {
		return nil, false
	}
	for _, child := range names(origin, node) {
		more, only := additions(path.Join(name, child), origin.child(child), node.child(child))
		if !only {
			return nil, false
		}
		added = append(added, more...)
	}
	return added, true
}
