// Package merge carries a node's state from one image to another, by one rule
// for /etc and for the shared directories: what the node left alone follows the
// image, and what it changed, made or deleted stays so.
//
// The rule compares three trees: the node's, the next image's, and the origins.
// A path's origin is the image's version that the node's was made from. It
// moves on only when the node's does, so a deletion is remembered, and a file
// stays held back for as long as the image's differs from its origin.
//
// Nothing here follows a link inside a tree, and owners, modes, times and xattrs are kept.
package merge

import (
	"cmp"
	"path"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Choice settles what the node has changed at or below some absolute paths.
type Choice struct {
	// Image lists where the image's version is taken, and Mine where the node's
	// stays and is held back no longer.
	Image, Mine []string
}

// merger applies the rule. Its paths are absolute, as the running system sees them.
type merger struct {
	Choice
	// follow lists what goes by the rule although it is in an application's directory.
	follow []string
	// keepDropped leaves in place what the image no longer has.
	keepDropped bool
	accounts    *accountMerge
	// moves lists what belongs behind a link that has replaced its directory.
	moves []namedEntry
	// canMove says whether a path is free for such a file. If nil, none is.
	canMove func(name string) bool

	changes []api.Change
}

// sides is one path in the three trees.
type sides struct {
	name               string
	origin, node, next *entry
	// inUse is set in an application's directory that the node has written to.
	inUse bool
}

func (s sides) child(name string) sides {
	return sides{path.Join(s.name, name), s.origin.child(name), s.node.child(name), s.next.child(name), s.inUse}
}

// merge gives what the node gets at a path, and that path's new origin.
func (m *merger) merge(s sides) (result, origin *entry) {
	s.inUse = s.inUse || isApplicationDir(s.name) && s.node.isDir() && !sameTree(s.origin, s.node)
	was, dirs := s.origin.unlessHolder(), (s.node == nil || s.node.isDir()) && (s.next == nil || s.next.isDir())
	switch {
	case s.node.isLocked() && !m.accounts.has(s), s.next == nil && s.node != nil && m.keepDropped:
		return m.keep(s)
	case dirs && (s.origin.isDir() || s.node != nil && s.next != nil):
		return m.mergeDir(s)
	case m.accounts.has(s):
		return m.mergeAccountFile(s)
	case s.node == nil && was != nil:
		return m.keep(s)
	case sameTree(s.node, s.next):
		return s.node, s.next
	case s.node != nil && m.frozen(s):
		return m.keep(s)
	case sameTree(was, s.node), m.moveAlong(s):
		return s.next, s.next
	case sameType(s.node, s.next) && sameType(s.node, was):
		return m.mergeParts(s)
	}
	return m.keep(s)
}

// frozen reports whether images may only add here, since a database must never
// become a mix of two builds.
func (m *merger) frozen(s sides) bool { return s.inUse && !within(s.name, m.follow...) }

func isApplicationDir(name string) bool {
	parent := path.Dir(name)
	return parent == "/var/lib" || parent == "/srv" || parent == "/var" && name != "/var/lib"
}

// keep leaves the node's version, whole.
func (m *merger) keep(s sides) (result, origin *entry) {
	was := s.origin.unlessHolder()
	if was == madeHere {
		was = nil
	}
	kind := api.Changed
	switch {
	case s.node != nil && s.node.isLocked() && sameTree(s.node.unlocked(), s.next):
		return s.node, s.next
	case s.next == nil && (s.node == nil || sameTree(was, s.node)):
		return s.node, s.origin // nothing of the node's is in the way of anything
	case s.node == nil:
		kind = api.Deleted
	case was == nil && s.next == nil:
		m.note(s.name, api.Added, false)
		return s.node, s.origin
	case was == nil:
		kind = api.Added
	case sameTree(was, s.node):
		kind = api.InUse
	}
	origin = s.origin
	if was == nil {
		origin = madeHere
	}
	return m.settle(s, kind, !sameTree(was, s.next), s.node, origin)
}

// settle notes a change of the node's, and lets the choice overrule what the rule gave.
func (m *merger) settle(s sides, kind api.ChangeKind, held bool, result, origin *entry) (*entry, *entry) {
	m.note(s.name, kind, held)
	switch {
	case within(s.name, m.Image...):
		return s.next, s.next
	case within(s.name, m.Mine...):
		return result, s.next
	}
	return result, origin
}

func (m *merger) note(name string, kind api.ChangeKind, held bool) {
	m.changes = append(m.changes, api.Change{Path: name, Kind: kind, HeldBack: held})
}

// mergeParts goes by the rule for content, owner and access each.
func (m *merger) mergeParts(s sides) (result, origin *entry) {
	c, o, a := mergePart(s, (*entry).contentPart), mergePart(s, (*entry).ownerPart), mergePart(s, (*entry).accessPart)
	result, origin = compose(c.result, o.result, a.result), compose(c.origin, o.origin, a.origin)
	if same(result, s.next) {
		return result, origin
	}
	return m.settle(s, api.Changed, c.held || o.held || a.held, result, origin)
}

// mergedPart names the sides that a part is taken from.
type mergedPart struct {
	result, origin *entry
	held           bool
}

func mergePart[T comparable](s sides, part func(*entry) T) mergedPart {
	switch was, mine, next := part(s.origin), part(s.node), part(s.next); mine {
	case next:
		return mergedPart{result: s.node, origin: s.next}
	case was:
		return mergedPart{result: s.next, origin: s.next}
	default:
		return mergedPart{s.node, s.origin, next != was}
	}
}

// mergeDir goes file by file even where one side removed the directory:
// "systemctl disable" removes one with its last link, and that must not hide the
// next link that an image puts there.
func (m *merger) mergeDir(s sides) (result, origin *entry) {
	origins := map[string]*entry{}
	children := eachChild(func(name string) *entry {
		child, origin := m.merge(s.child(name))
		if origin != nil {
			origins[name] = origin
		}
		return child
	}, s.origin, s.node, s.next)

	filled := len(children) > 0 || s.node != nil && s.node.more
	if result, origin = m.mergeDirItself(s, filled); result == nil && filled {
		result = cmp.Or(s.node, s.next)
	}
	if result != nil {
		result = result.withChildren(children)
	}
	if !origin.isDir() && len(origins) > 0 {
		origin = newHolder()
	}
	if !origin.isDir() {
		return result, nil
	}
	return result, origin.withChildren(origins)
}

// mergeDirItself merges a directory's own attributes.
func (m *merger) mergeDirItself(s sides, filled bool) (result, origin *entry) {
	bare := func(e *entry) *entry {
		if !e.isDir() || e.holder {
			return nil
		}
		dir := e.withChildren(nil)
		dir.more = false
		return dir
	}
	s.origin, s.node, s.next = bare(s.origin), bare(s.node), bare(s.next)
	switch {
	case s.node == nil && (s.origin == nil || filled):
		return s.next, s.next
	case s.node != nil && same(s.node, s.next):
		return s.node, s.next
	case s.origin == nil, s.node == nil, m.frozen(s):
		return m.keep(s)
	case s.next != nil:
		return m.mergeParts(s)
	case same(s.origin, s.node) && !filled:
		return nil, nil
	}
	return m.keep(s)
}
