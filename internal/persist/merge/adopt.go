package merge

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// OldEtc is the changes that an adopted machine had made to its /etc. Its paths are absolute, as the node sees them.
type OldEtc struct {
	// Files maps each file or directory that the machine added or edited to where it can be read now.
	Files   map[string]string
	Deleted []string
	// Outdated lists the edited files whose package had shipped another version than the image does.
	Outdated []string
	// Rights is like Files, for the paths of which the node gets only the owner and the permissions.
	Rights map[string]string
}

// Adopt creates e.Dir and e.Records by merging e.Image with an old system's changes, as if a node had made them.
func (e Etc) Adopt(old OldEtc) error {
	unchanged := e
	unchanged.Dir = e.Image
	s, err := unchanged.load(e.Image)
	if err != nil {
		return err
	}
	for _, name := range old.Deleted {
		if below := strings.TrimPrefix(name, "/etc"); s.node.at(below) != nil {
			s.node.put(below, nil)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(old.Files)) {
		if err := s.graft(strings.TrimPrefix(name, "/etc"), old.Files[name], slices.Contains(old.Outdated, name)); err != nil {
			return err
		}
	}
	for name, source := range old.Rights {
		theirs, err := loadOne(source)
		if below := strings.TrimPrefix(name, "/etc"); sameType(theirs, s.node.at(below)) {
			s.node.put(below, compose(s.node.at(below), theirs, theirs))
		} else if unlessMissing(err) != nil {
			return err
		}
	}
	var due []string
	for _, g := range generators {
		if hasOwn, err := e.hasOwnInputs(g, s); err != nil {
			return err
		} else if hasOwn && !slices.Contains(due, g.command) {
			due = append(due, g.command)
		}
	}
	o, err := e.merge(s, &merger{claims: claims{Target: e.Target}, canMove: s.canMoveInEtc}, nil)
	if err != nil {
		return err
	}
	if err := o.result.create(e.Dir); err != nil {
		return err
	}
	return cmp.Or(e.saveOrigins(o.origins), o.notesAfter().save(e.Records), e.saveDue(due))
}

// graft lays the tree at source over a path of the node's side.
func (s sides) graft(name, source string, isOutdated bool) error {
	tree, err := loadTree(source)
	if err != nil {
		return unlessMissing(err) // the old system still runs
	}
	if err := cmp.Or(tree.each((*entry).hash), s.graftParents(name, source)); err != nil {
		return err
	}
	if was := s.origin.at(name); was.isFile() && isOutdated && !sameContent(was, tree) {
		s.origin.put(name, was.withUnknownContent())
	}
	s.node.put(name, laidOver(tree, s.node.at(name)))
	return nil
}

// graftParents gives the node's side the directories above a path. It takes the old system's owner
// and permissions where the image's would open a directory to more users.
func (s sides) graftParents(name, source string) error {
	dir := path.Dir(name)
	if dir == "/" {
		return nil
	}
	if err := s.graftParents(dir, path.Dir(source)); err != nil {
		return err
	}
	theirs, err := loadOne(path.Dir(source) + "/.")
	if err != nil {
		return err
	}
	switch ours := s.node.at(dir); {
	case !ours.isDir():
		if ours != nil {
			s.origin.put(dir, theirs.withChildren(map[string]*entry{})) // so the rule sees a directory that the image has replaced
		}
		s.node.put(dir, theirs)
	case widens(theirs, ours), theirs.ownerPart() != ours.ownerPart():
		s.node.put(dir, theirs.withChildren(ours.children))
	}
	return nil
}

// laidOver returns top, with the files that only below has in its directories.
func laidOver(top, below *entry) *entry {
	if !top.isDir() || !below.isDir() {
		return cmp.Or(top, below)
	}
	return top.withChildren(eachChild(func(name string) *entry { return laidOver(top.child(name), below.child(name)) }, top, below))
}

// Replace makes one of the node's paths an exact copy of the tree at source, all at once. It sets aside what was
// there. The path's directory must exist.
func (a Asides) Replace(deployment int, name, source string) error {
	// Otherwise the next boot would undo a run that was killed, and this one's copy with it.
	if err := a.Recover(); err != nil {
		return err
	}
	tree, err := loadTree(source)
	if err != nil {
		return err
	}
	top, below := a.Shared, name
	if subpath.Within(name, "/etc") {
		top, below = a.Etc(deployment), strings.TrimPrefix(name, "/etc")
	}
	if _, err := os.Lstat(top + below); errors.Is(err, fs.ErrNotExist) {
		return apply(top, a.Draft, []step{{name: below, new: tree}})
	}
	_, err = a.displace(api.AsideMerge, deployment, []step{{name: name, new: tree, whole: true}})
	return err
}
