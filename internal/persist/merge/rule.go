// Package merge carries a node's state from one image to another, by one rule
// for /etc and for the shared directories: what the node left alone follows the
// image, and what it changed, made or deleted stays so.
//
// The rule compares three trees: the node's, the next image's, and the origins.
// A path's origin is the image's version that the node's was made from. It
// moves on only when the node's does, so a deletion is remembered, and a file
// stays held back for as long as the image's differs from its origin.
//
// Whatever the rule decides, content that the node wrote is only ever displaced
// into an Asides, from where it can be put back.
//
// Nothing here follows a link inside a tree, and owners, modes, times and xattrs are kept.
package merge

import (
	"cmp"
	"path"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// choice overrules the rule for what the node has changed at or below some absolute paths.
type choice struct {
	// Image lists where the image's version is taken, and Rights where only its owner and
	// permissions are. Mine lists where the node's stays, and stops being held back.
	Image, Rights, Mine []string
}

// merger applies the rule. Its paths are absolute, as the running system sees them.
type merger struct {
	choice
	claims claims
	// follow lists what goes by the rule although it is in an application's directory.
	follow []string
	// keepDropped leaves in place what the image no longer has.
	keepDropped bool
	accounts    *accountMerge
	// canMove says whether a path is free for a file whose directory becomes a link. If nil, none is.
	canMove func(from, to string) bool

	// moves lists such files by their new paths, and movedDirs the directories that they leave.
	moves     []namedEntry
	movedDirs []string
	changes   []api.Change
	// applications lists the applications' directories and databases that are in use.
	applications []*application
}

// sides is one path in the three trees.
type sides struct {
	name               string
	origin, node, next *entry
	// app is set at and below what an application has written to.
	app *application
	// unwritten is the topmost directory in there that holds this path and nothing of the application's.
	unwritten string
}

func (s sides) child(name string) sides {
	return sides{path.Join(s.name, name), s.origin.child(name), s.node.child(name), s.next.child(name), s.app, s.unwritten}
}

// merge gives what the node gets at a path, and that path's new origin.
func (m *merger) merge(s sides) (result, origin *entry) {
	if s.app == nil && isApplicationDir(s.name) && written(s.origin, s.node) {
		s.app = m.newApplication(s)
	}
	was, dirs := s.origin.unlessHolder(), (s.node == nil || s.node.isDir()) && (s.next == nil || s.next.isDir())
	switch {
	case describesSystem(s):
		return m.followSystem(s)
	case m.frozen(s):
		return m.mergeFrozen(s)
	case s.node.isLocked() && !m.accounts.has(s), s.next == nil && s.node != nil && m.keepDropped:
		return m.keep(s)
	case dirs && (s.origin.isDir() || s.node != nil && s.next != nil):
		return m.mergeDir(s)
	case m.accounts.has(s):
		return m.mergeAccountFile(s)
	case s.node == nil && was != nil:
		return m.keep(s)
	case sameType(s.node, s.next) && sameType(s.node, was):
		return m.mergeParts(s, false)
	case sameTree(was, s.node), m.moveAlong(s):
		return s.next, s.next
	}
	return m.keep(s)
}

// keep leaves the node's version, whole.
func (m *merger) keep(s sides) (result, origin *entry) {
	was, origin := s.origin.unlessHolder(), s.origin
	if was == nil || was == madeHere {
		was, origin = nil, madeHere
	}
	kind := api.Changed
	switch {
	case s.node != nil && sameTree(s.node.unlocked(), s.next):
		if same(was, s.next) || m.claims.shipped(s) {
			origin = s.next
		}
		return s.node, origin
	case s.next == nil && (s.node == nil || sameTree(was, s.node)):
		return s.node, s.origin // nothing of the node's is in the way of anything
	case s.node == nil:
		kind = api.Deleted
	case was == nil && s.next == nil:
		m.changes = append(m.changes, api.Change{Path: s.name, Kind: api.Added})
		return s.node, s.origin
	case was == nil:
		kind = api.Added
	case !was.isDir() && sameContent(was, s.node) && m.claims.wrote(s.name, was, s.node):
		origin = was.withUnknownContent() // this deployment lacks the node's text, so the claim holds again
	}
	return m.choose(s, api.Change{Kind: kind, HeldBack: !sameTree(was, s.next)}, s.node, origin)
}

// choose lists a change of the node's, and lets the choice overrule what the rule gave.
func (m *merger) choose(s sides, c api.Change, result, origin *entry) (*entry, *entry) {
	c.Path = s.name
	m.changes = append(m.changes, c)
	switch {
	case subpath.Within(s.name, m.Image...):
		return s.next, s.next
	case subpath.Within(s.name, m.Mine...) && !result.isDir() && sameContent(result, s.next) && !sameContent(s.origin, s.next):
		return result, s.next.withUnknownContent() // the text is still the node's
	case subpath.Within(s.name, m.Mine...):
		return result, s.next
	case subpath.Within(s.name, m.Rights...) && sameType(result, s.next):
		if sameType(origin.unlessHolder(), s.next) {
			origin = compose(origin, s.next, s.next)
		}
		return compose(result, s.next, s.next), origin
	}
	return result, origin
}

// mergeParts goes by the rule for content, owner and access each. With guardsOwn the entry
// holds something of the node's that its content does not show, as a directory does.
func (m *merger) mergeParts(s sides, guardsOwn bool) (result, origin *entry) {
	c, o, a := mergePart(s, (*entry).contentPart), mergePart(s, (*entry).ownerPart), mergePart(s, (*entry).accessPart)
	if (c.matched || o.matched || a.matched) && m.claims.shipped(s) {
		c, o, a = c.yielded(s), o.yielded(s), a.yielded(s)
	}
	rights := false
	if guardsOwn || c.result == s.node && m.claims.wrote(s.name, s.origin, s.node) {
		held := mergedPart{result: s.node, origin: s.origin, held: true}
		if o.result.ownerPart() != s.node.ownerPart() {
			o, rights = held, true
		}
		if widens(s.node, a.result) {
			a, rights = held, true
		}
	}
	result, origin = compose(c.result, o.result, a.result), compose(c.origin, o.origin, a.origin)
	if same(result, s.next) {
		return result, origin
	}
	return m.choose(s, api.Change{Kind: api.Changed, HeldBack: c.held || o.held || a.held, Rights: rights && !c.held}, result, origin)
}

// mergedPart names the sides that a part is taken from.
type mergedPart struct {
	result, origin *entry
	held           bool
	// matched says that the image now ships what the node had changed the part to.
	matched bool
}

func mergePart[T comparable](s sides, part func(*entry) T) mergedPart {
	switch was, mine, next := part(s.origin), part(s.node), part(s.next); mine {
	case next:
		return mergedPart{result: s.node, origin: s.origin, matched: mine != was}
	case was:
		return mergedPart{result: s.next, origin: s.next}
	default:
		return mergedPart{result: s.node, origin: s.origin, held: next != was}
	}
}

// yielded makes a matched part the image's.
func (p mergedPart) yielded(s sides) mergedPart {
	if p.matched {
		p.origin = s.next
	}
	return p
}

// mergeDir goes file by file even where one side removed the directory:
// "systemctl disable" removes one with its last link, and that must not hide the
// next link that an image puts there.
func (m *merger) mergeDir(s sides) (result, origin *entry) {
	origins := map[string]*entry{}
	children := eachChild(func(name string) *entry {
		below := s.child(name)
		if below.app == nil && databaseInUse(s, name) {
			below.app = m.newApplication(below)
		}
		child, origin := m.merge(below)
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
	guardsOwn := !same(s.node, s.next) && m.claims.wrote(s.name, s.origin, s.node)
	s.origin, s.node, s.next = s.origin.bareDir(), s.node.bareDir(), s.next.bareDir()
	switch {
	case s.node == nil && (filled || s.origin == nil && !m.frozen(s)):
		return s.next, s.next
	case m.frozen(s):
		return s.node, s.origin
	case s.origin == nil, s.node == nil:
		return m.keep(s)
	case s.next != nil:
		return m.mergeParts(s, guardsOwn)
	case same(s.origin, s.node) && !filled:
		return nil, nil
	}
	return m.keep(s)
}
