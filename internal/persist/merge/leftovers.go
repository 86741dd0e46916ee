package merge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// versionOf returns a key for a path together with its content.
func versionOf(name string, e *entry) string {
	sum := fileindex.SumOf(fmt.Appendf(nil, "%q %v", name, e.contentPart()))
	return fmt.Sprintf("%x", sum[:12])
}

// carried returns the new value of notes.Carried, for both sides of a Carry. It forgets versions
// that only deployments older than all the remaining ones have received.
func (o outcome) carried() map[string]int {
	target := o.claims.Target
	seen, oldest := map[string]int{}, slices.Min(append([]int{target.ID}, target.Others...))
	maps.Copy(seen, o.notes.Carried)
	maps.DeleteFunc(seen, func(_ string, id int) bool { return id < oldest })
	for _, trees := range [][2]*entry{{o.origin, o.node}, {o.origins, o.result}} {
		for name, e := range o.claims.nodeFiles("/etc", trees[0], trees[1]) {
			seen[versionOf(name, e)] = max(seen[versionOf(name, e)], target.ID, slices.Max(append([]int{0}, target.Others...)))
		}
	}
	return seen
}

// Leftovers lists the files that the node wrote in e, and that the /etc in use neither has nor has ever had.
// If there are none, nothing is lost with e.
func (e Etc) Leftovers(inUse Etc) (paths []string, err error) {
	s, err := e.load(e.Image)
	if err != nil {
		return nil, err
	}
	_, generated, outdatedErr := e.outdated(s)
	own, ownErr := e.loadNotes()
	theirs, theirsErr := loadNotes(inUse.Records)
	live, liveErr := loadHashed(inUse.Dir)
	if err := cmp.Or(outdatedErr, ownErr, theirsErr, unlessMissing(liveErr)); err != nil {
		return nil, err
	}
	generated = slices.Concat(generated, absolute(cacheFiles), backups)
	for name, mine := range (&claims{before: own.Claims}).nodeFiles("/etc", s.origin, s.node) {
		// If only deployments before e have received this version, an undo has since brought it back.
		last, seen := theirs.Carried[versionOf(name, mine)]
		if (!seen || last < e.ID) && !subpath.Within(name, generated...) && !sameContent(mine, live.at(name[len("/etc"):])) {
			paths = append(paths, name)
		}
	}
	return paths, nil
}

// RecordsCarriedFiles reports whether the /etc records which files it has passed
// on. It is false if only older releases have merged it.
func (e Etc) RecordsCarriedFiles() (bool, error) {
	n, err := loadNotes(e.Records)
	return len(n.Carried) > 0, err
}
