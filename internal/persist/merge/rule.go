// Package merge carries a node's state from one image to another. One rule covers /etc and
// the shared directories: a file that the node has not touched follows the image, and a file
// that the node has changed, made or deleted stays that way.
//
// The rule compares three trees: the node's, the next image's, and the origins. A path's origin is the
// image's version that the node's version was made from. The origin is updated only when the node's file
// follows the image. So a deletion is remembered, and the image's change to a file is listed as "held
// back" for as long as the image's version differs from the origin.
//
// Content that the node wrote is never deleted. If it has to be replaced, it
// is moved to an Asides, from where it can be put back.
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
	// Image lists the paths that get the image's version, and Rights those that get only its owner and permissions.
	// Mine lists those that keep the node's version, and are no longer listed as held back.
	Image, Rights, Mine []string
}

// merger applies the rule. Its paths are absolute, as the running system sees them.
type merger struct {
	choice
	claims claims
	// follow lists the paths that are merged as usual although they are in an application's directory.
	follow []string
	// keepDropped keeps the files that the image no longer has.
	keepDropped bool
	accounts    *accountMerge
	// canMove reports whether a file can move to a new path when its directory becomes a link. If it is nil, none can.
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
	// app is set if the path is in a directory or a database that an application has written to.
	app *application
	// unwritten is the path's topmost parent, inside app, that the application has written nothing to.
	unwritten string
}

func (s sides) child(name string) sides {
	return sides{path.Join(s.name, name), s.origin.child(name), s.node.child(name), s.next.child(name), s.app, s.unwritten}
}

// merge returns what the node gets at a path, and the path's new origin.
func (m *merger) merge(s sides) (result, origin *entry) {
	if s.app == nil && isApplicationDir(s.name) && nodeHasWritten(s.origin, s.node) {
		s.app = m.newApplication(s)
	}
	was, dirs := s.origin.unlessPlaceholder(), (s.node == nil || s.node.isDir()) && (s.next == nil || s.next.isDir())
	switch {
	case imageAlwaysWins(s):
		return m.takeImageVersion(s)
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
	case sameTree(was, s.node), m.movesToLinkTarget(s):
		return s.next, s.next
	}
	return m.keep(s)
}

// keep keeps the node's version of a path, with everything below it.
func (m *merger) keep(s sides) (result, origin *entry) {
	was, origin := s.origin.unlessPlaceholder(), s.origin
	if was == nil || was == madeHere {
		was, origin = nil, madeHere
	}
	kind := api.Changed
	switch {
	case s.node != nil && sameTree(s.node.unlocked(), s.next):
		if same(was, s.next) || m.claims.noteShipped(s) {
			origin = s.next
		}
		return s.node, origin
	case s.next == nil && (s.node == nil || sameTree(was, s.node)):
		return s.node, s.origin // the image has no version, and the node has changed nothing
	case s.node == nil:
		kind = api.Deleted
	case was == nil && s.next == nil:
		m.changes = append(m.changes, api.Change{Path: s.name, Kind: api.Added})
		return s.node, s.origin
	case was == nil:
		kind = api.Added
	case !was.isDir() && sameContent(was, s.node) && m.claims.wrote(s.name, was, s.node):
		origin = was.withUnknownContent() // this image lacks what the node wrote, so the file is the node's again
	}
	return m.choose(s, api.Change{Kind: kind, HeldBack: !sameTree(was, s.next)}, s.node, origin)
}

// choose lists one of the node's changes. It returns result and origin, unless the choice overrules them.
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
		if sameType(origin.unlessPlaceholder(), s.next) {
			origin = compose(origin, s.next, s.next)
		}
		return compose(result, s.next, s.next), origin
	}
	return result, origin
}

// mergeParts merges the content, the owner and the permissions separately. If the node wrote the content, the image
// may not change the owner or widen the permissions. holdsNodeData extends that to a directory or an account file.
func (m *merger) mergeParts(s sides, holdsNodeData bool) (result, origin *entry) {
	c, o, a := mergePart(s, (*entry).contentPart), mergePart(s, (*entry).ownerPart), mergePart(s, (*entry).accessPart)
	if (c.matched || o.matched || a.matched) && m.claims.noteShipped(s) {
		c, o, a = c.givenToImage(s), o.givenToImage(s), a.givenToImage(s)
	}
	rights := false
	if holdsNodeData || c.result == s.node && m.claims.wrote(s.name, s.origin, s.node) {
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

// mergedPart says from which sides one part of the result and of the new origin are taken.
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

// givenToImage updates the origin of a matched part, so that it follows the image from now on.
func (p mergedPart) givenToImage(s sides) mergedPart {
	if p.matched {
		p.origin = s.next
	}
	return p
}

// mergeDir merges file by file, even if one side has removed the directory. For example, "systemctl disable" removes a
// directory with its last link, and that must not hide the next link that an image puts there.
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

	filled := len(children) > 0 || s.node != nil && s.node.unreadChildren
	if result, origin = m.mergeDirItself(s, filled); result == nil && filled {
		result = cmp.Or(s.node, s.next)
	}
	if result != nil {
		result = result.withChildren(children)
	}
	if !origin.isDir() && len(origins) > 0 {
		origin = newPlaceholder()
	}
	if !origin.isDir() {
		return result, nil
	}
	return result, origin.withChildren(origins)
}

// mergeDirItself merges a directory's own attributes.
func (m *merger) mergeDirItself(s sides, filled bool) (result, origin *entry) {
	holdsNodeData := !same(s.node, s.next) && m.claims.wrote(s.name, s.origin, s.node)
	s.origin, s.node, s.next = s.origin.bareDir(), s.node.bareDir(), s.next.bareDir()
	switch {
	case s.node == nil && (filled || s.origin == nil && !m.frozen(s)):
		return s.next, s.next
	case m.frozen(s):
		return s.node, s.origin
	case s.origin == nil, s.node == nil:
		return m.keep(s)
	case s.next != nil:
		return m.mergeParts(s, holdsNodeData)
	case same(s.origin, s.node) && !filled:
		return nil, nil
	}
	return m.keep(s)
}
