package merge

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// outcome is what the rule makes of /etc, or of the shared directories.
type outcome struct {
	// sides has the three trees, whose top is "/etc" or "/".
	sides
	*merger
	notes notes
	// result is what the node gets, and origins are the new origins.
	result, origins *entry
}

// find gives what one of the trees has at an absolute path.
func (o outcome) find(tree *entry, name string) *entry {
	if !subpath.Within(name, o.name) {
		return nil
	}
	return tree.at(strings.TrimPrefix(name, o.name))
}

// displaces reports whether a step would take away content that the node wrote. It does not
// ask why, so whatever the rule decides, such a step goes through the Asides.
func (o outcome) displaces(s step) bool {
	carriedOn := o.accounts.has(sides{name: s.name}) || slices.Contains(o.movedDirs, s.name)
	return !s.keepsFile() && !sameContent(s.old, s.new) && !carriedOn && o.claims.wrote(s.name, o.find(o.origin, s.name), s.old)
}

// steps lists the way from the node's tree to the result: the steps that displace, and the others.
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

// notesAfter gives the notes once the node has the result.
func (o outcome) notesAfter() notes {
	n := o.notes
	n.Claims = o.claims.after(o.name, o.node, o.result)
	return n
}
