package merge

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// movesToLinkTarget handles a directory that the image has replaced with a link. It reports whether the files
// that the node has added there can move to the link's target, and if so plans those moves.
func (m *merger) movesToLinkTarget(s sides) bool {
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

// additions lists what the node has added to a directory, with paths below name. only
// is false if the node has also changed something else there.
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
