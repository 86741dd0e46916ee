package merge

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Local is the node's /etc and shared directories, together with the image of the deployment in use.
type Local struct {
	Etc    Etc
	Shared Shared
	Image  Image
}

// Compare lists what the node has changed, by path, and writes nothing.
func (l Local) Compare() ([]api.Change, error) {
	etc, err := l.Etc.Compare(l.Etc.Image)
	if err != nil {
		return nil, err
	}
	shared, err := l.Shared.Compare(l.Image)
	return Sorted(etc, shared), err
}

// Sorted joins the changes in /etc and those in the shared directories. The list is never nil.
func Sorted(etc, shared []api.Change) []api.Change {
	all := append(append([]api.Change{}, etc...), shared...)
	slices.SortStableFunc(all, func(a, b api.Change) int { return strings.Compare(a.Path, b.Path) })
	return all
}

// CheckPaths fails for a path of /etc or the shared directories that neither the node nor the image has.
func (l Local) CheckPaths(paths []string) error {
	for _, name := range paths {
		var places []string
		if subpath.Within(name, "/etc") {
			places = []string{l.Etc.Dir + name[len("/etc"):], l.Etc.Image + name[len("/etc"):]}
		}
		for top, dir := range l.Image {
			if subpath.Within(name, top) && name != top {
				places = []string{l.Shared.Dir + name, dir + name[len(top):]}
			}
		}
		if places != nil && !slices.ContainsFunc(places, func(place string) bool {
			_, err := loadOne(place)
			return err == nil || fault.IsIO(err)
		}) {
			return fault.Usage.Errorf(reason.Usage, "neither this node nor its image has %s: check the spelling against osupgrade diff --local", text.Line(name))
		}
	}
	return nil
}

// Take says which version a restore chooses.
type Take int

const (
	// TakeImage takes the image's version.
	TakeImage Take = iota
	// TakeRights takes the image's owner and permissions, and keeps the node's content.
	TakeRights
	// TakeMine changes no file, and stops listing it as held back.
	TakeMine
)

// RestorePlan is a restore that has not been carried out yet.
type RestorePlan struct {
	// Changes lists the node's changes that it reverts, or with TakeMine those that it accepts.
	Changes []api.Change
	// Applications lists those of the changes that are an application's data. LeftAlone lists the applications'
	// directories below the paths that are not restored, because they were not named themselves.
	Applications, LeftAlone []string

	local       Local
	take        Take
	etc, shared restoredTree
}

// restoredTree is /etc or the shared directories, before and after a restore.
type restoredTree struct {
	outcome
	// files and origins start as copies of the node's. The restored paths are then taken from the outcome.
	files, origins *entry
}

func newRestoredTree(o outcome) restoredTree {
	return restoredTree{o, union(o.node, o.node), union(o.origin, o.origin)}
}

// PlanRestore works out what a restore of some clean, absolute paths would do, and writes nothing.
func (l Local) PlanRestore(paths []string, take Take) (*RestorePlan, error) {
	etc, shared, err := l.outcomes(map[Take]choice{TakeImage: {Image: paths}, TakeRights: {Rights: paths}, TakeMine: {Mine: paths}}[take])
	if err != nil {
		return nil, err
	}
	r := &RestorePlan{local: l, take: take, etc: newRestoredTree(etc), shared: newRestoredTree(shared)}
	for _, t := range []*restoredTree{&r.etc, &r.shared} {
		for _, c := range t.changes {
			switch {
			// Logs and caches are restored only by name.
			case subpath.Within(c.Path, neverListed...) && !slices.ContainsFunc(paths, func(p string) bool { return subpath.Within(p, neverListed...) && related(p, c.Path) }):
			case c.Kind == api.InUse:
				r.planApplication(t, c, paths)
			case subpath.Within(c.Path, paths...) && r.appliesTo(t, c):
				r.Changes = append(r.Changes, c)
				t.take(c, take)
			}
		}
	}
	r.Changes = Sorted(r.Changes, nil)
	return r, nil
}

func (l Local) outcomes(c choice) (etc, shared outcome, err error) {
	if etc, err = l.Etc.outcomeInPlace(c); err == nil {
		shared, err = l.Shared.outcome(l.Image, c)
	}
	return etc, shared, err
}

func related(a, b string) bool { return subpath.Within(a, b) || subpath.Within(b, a) }

// appliesTo reports whether the restore acts on a change.
func (r *RestorePlan) appliesTo(t *restoredTree, c api.Change) bool {
	switch r.take {
	case TakeMine:
		return c.HeldBack
	case TakeRights:
		return c.Account == "" && sameType(t.find(t.node, c.Path), t.find(t.next, c.Path)) && !sameRights(t.find(t.node, c.Path), t.find(t.next, c.Path))
	}
	// The image has no version of a file that the node added. Accounts are restored only if they are held back.
	return c.HeldBack || c.Kind != api.Added && c.Account == ""
}

// planApplication replaces each named path of an application as a whole, so that no mix of two builds is left.
func (r *RestorePlan) planApplication(t *restoredTree, app api.Change, paths []string) {
	for _, name := range paths {
		mine, theirs := t.find(t.node, name), t.find(t.next, name)
		switch {
		case r.take == TakeMine, !related(name, app.Path) && databaseOf(name) != app.Path:
		case !subpath.Within(databaseOf(name), app.Path) && !subpath.Within(name, app.Path):
			r.LeftAlone = append(r.LeftAlone, app.Path)
		case r.take == TakeRights:
			if sameType(mine, theirs) && !sameRights(mine, theirs) {
				r.Changes, r.Applications = append(r.Changes, api.Change{Path: name, Kind: api.InUse}), append(r.Applications, name)
				t.graft(t.files, name, compose(mine, theirs, theirs))
			}
		case !subpath.Within(name, t.follow...) && !subpath.Within(name, r.Applications...) && (theirs != nil || t.find(t.next, databaseOf(name)).isFile()):
			r.replaceWhole(t, t.withJournals(name))
		}
	}
}

// withJournals returns the path. If it belongs to a database, it returns all
// of that database's files, the node's and the image's.
func (t *restoredTree) withJournals(name string) []string {
	database := databaseOf(name)
	if !t.find(t.node, database).isFile() {
		return []string{name}
	}
	paths := []string{database}
	for _, suffix := range journalSuffixes {
		if t.find(t.node, database+suffix).isFile() || t.find(t.next, database+suffix).isFile() {
			paths = append(paths, database+suffix)
		}
	}
	return paths
}

// replaceWhole takes the image's version of all the paths, if any of them differs.
func (r *RestorePlan) replaceWhole(t *restoredTree, paths []string) {
	differs := func(name string) bool { return !sameTree(t.find(t.node, name), t.find(t.next, name)) }
	if !slices.ContainsFunc(paths, differs) || slices.Contains(r.Applications, paths[0]) {
		return
	}
	for _, name := range paths {
		r.Changes, r.Applications = append(r.Changes, api.Change{Path: name, Kind: api.InUse}), append(r.Applications, name)
		t.graft(t.files, name, t.find(t.next, name))
		t.graft(t.origins, name, t.find(t.next, name))
	}
}

// take copies the outcome's version of a changed path into files and origins.
func (t *restoredTree) take(c api.Change, take Take) {
	paths := []string{c.Path}
	if c.Account != "" {
		paths = absolute(slices.Sorted(maps.Keys(accountFiles))) // an account's lines go together
	}
	for _, name := range paths {
		if c.Account != "" && !t.find(t.node, name).isFile() {
			continue
		}
		t.graftOne(t.origins, name, t.find(t.outcome.origins, name))
		if take != TakeMine {
			t.graftOne(t.files, name, t.find(t.result, name))
		}
	}
}

// graftOne is like graft, but a directory that stays a directory keeps its children, since those are separate changes.
func (t *restoredTree) graftOne(tree *entry, name string, e *entry) {
	if old := t.find(tree, name); old.isDir() && e.isDir() {
		e = e.withChildren(old.children)
	}
	t.graft(tree, name, e)
}

// graft puts a copy of e at a path. It adds missing parents with the attributes that they have in the image.
func (t *restoredTree) graft(tree *entry, name string, e *entry) {
	if dir := path.Dir(name); e != nil && dir != t.name && !t.find(tree, dir).isDir() {
		t.graft(tree, dir, cmp.Or(t.find(t.next, dir).bareDir(), newPlaceholder()).withChildren(map[string]*entry{}))
	}
	if t.find(tree, path.Dir(name)).isDir() {
		tree.put(strings.TrimPrefix(name, t.name), union(e, e))
	}
}

func (r *RestorePlan) steps(t *restoredTree) []step {
	return planStepsUnless(t.name, t.node, t.files, func(name string) bool { return r.take == TakeImage && slices.Contains(r.Applications, name) })
}

// Apply carries the restore out, all or nothing. It returns the name under which the node's versions are set aside, if any.
func (r *RestorePlan) Apply() (aside string, err error) {
	l := r.local
	if aside, err = l.Etc.Asides.displace(api.AsideRestore, l.Etc.ID, slices.Concat(r.steps(&r.etc), r.steps(&r.shared))); err != nil {
		return "", err
	}
	if aside != "" {
		// Save the old origins in the batch, so that after an undo the files are held back as they were before.
		etc, shared := l.recordsIn(filepath.Join(l.Etc.Asides.Dir, aside))
		if err := cmp.Or(etc.saveOrigins(r.etc.origin), shared.save(r.shared.origin), r.shared.notes.save(shared.Records)); err != nil {
			return aside, err
		}
	}
	if err := cmp.Or(l.Etc.saveOrigins(r.etc.origins), l.Shared.save(r.shared.origins)); err != nil || r.take != TakeImage {
		return aside, err
	}
	for dir, t := range map[string]*restoredTree{l.Etc.Records: &r.etc, l.Shared.Records: &r.shared} {
		for _, c := range r.Changes {
			delete(t.notes.Claims, rawText(c.Path))
			if _, had := t.notes.Builds[rawText(c.Path)]; had {
				t.notes.Builds[rawText(c.Path)] = l.Shared.Version
			}
		}
		if err := t.notes.save(dir); err != nil {
			return aside, err
		}
	}
	return aside, nil
}

// recordsIn returns where a batch keeps the origins from before its restore.
func (l Local) recordsIn(batch string) (Etc, Shared) {
	return Etc{Records: filepath.Join(batch, "etc-origins")}, Shared{Records: filepath.Join(batch, "shared-origins")}
}
