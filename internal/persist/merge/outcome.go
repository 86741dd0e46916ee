package merge

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// outcome is the computed result of a merge, of /etc or of the shared directories.
type outcome struct {
	// sides has the three trees, whose top is "/etc" or "/".
	sides
	*merger
	notes notes
	// result is what the node gets, and origins are the new origins.
	result, origins *entry
}

// find returns the entry that one of the outcome's trees has at an absolute path.
func (o outcome) find(tree *entry, name string) *entry {
	if !subpath.Within(name, o.name) {
		return nil
	}
	return tree.at(strings.TrimPrefix(name, o.name))
}

// displaces reports whether a step would remove content that the node wrote. It ignores why the
// merge chose the step, so that even a wrong decision sets the content aside.
func (o outcome) displaces(s step) bool {
	carriedOn := o.accounts.has(sides{name: s.name}) || slices.Contains(o.movedDirs, s.name)
	return !s.keepsFile() && !sameContent(s.old, s.new) && !carriedOn && o.claims.wrote(s.name, o.find(o.origin, s.name), s.old)
}

// steps lists the steps that turn the node's tree into the result,
// divided by whether they displace the node's content.
func (o outcome) steps() (displacing, others []step) {
	for _, s := range planSteps(o.name, o.node, o.result) {
		if o.displaces(s) {
			displacing = append(displacing, s)
		} else {
			others = append(others, s)
		}
	}
	return displacing, others
}

// notesAfter returns the notes to save once the node's tree has become the result.
func (o outcome) notesAfter() notes {
	n := o.notes
	n.Claims = o.claims.after(o.name, o.node, o.result)
	return n
}
