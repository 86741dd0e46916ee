package merge

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// UndoPlan is a plan to put back files that were set aside.
type UndoPlan struct {
	// Name is the batch's, and Paths lists what goes back.
	Name  string
	Paths []string
	// Left counts the paths of that batch that stay set aside.
	Left int

	local Local
	batch *batch
	items []*item
}

// PlanUndo plans to put back the named batch. Given absolute paths instead, it takes them from the newest
// batch that has any of them. With neither, it takes the newest batch. It writes nothing.
func (l Local) PlanUndo(name string, paths []string) (*UndoPlan, error) {
	list, err := l.Etc.Asides.batches()
	if err != nil {
		return nil, err
	}
	for _, b := range list {
		items := b.itemsAt(paths, false)
		// Files that an undo has set aside are put back only if their batch is
		// named. Otherwise a second undo would cancel the first.
		if name == b.name() && len(items) == 0 {
			items = b.itemsAt(nil, true)
		}
		if len(items) > 0 && (name == "" || name == b.name()) {
			u := &UndoPlan{Name: b.name(), Paths: pathsOf(items), Left: len(b.itemsAt(nil, false)), local: l, batch: b, items: items}
			u.Left, b.Deployment = max(0, u.Left-len(items)), l.Etc.ID
			return u, nil
		}
	}
	if name == "" && paths == nil {
		return &UndoPlan{}, nil
	}
	return nil, fault.Usage.Errorf(reason.NotSetAside, "no restore or boot has set %s aside. osupgrade status lists what is set aside; a whole /etc goes back by its name",
		text.Line(cmp.Or(name, text.Some(paths))))
}

// itemsAt lists the items at, above or below the paths, or all items if paths
// is nil. A database and its journals count as one path.
func (b *batch) itemsAt(paths []string, undone bool) []*item {
	return slices.DeleteFunc(slices.Clone(b.Items), func(it *item) bool {
		named := func(p string) bool {
			return related(p, string(it.Path)) || databaseOf(p) == databaseOf(string(it.Path))
		}
		return it.Undone != undone || paths != nil && !slices.ContainsFunc(paths, named)
	})
}

// Apply puts the files back, all or none. It sets aside what the node has
// written in their place since, and returns those paths.
func (u *UndoPlan) Apply() (displaced []string, err error) {
	b := u.batch
	if err := u.addJournals(); err != nil {
		return nil, err
	}
	if err := b.exchange(u.items, b.save); err != nil {
		return nil, err
	}
	if err := u.reclaim(); err != nil {
		return nil, err
	}
	for _, it := range u.items {
		it.Undone = true
	}
	if u.Left == 0 {
		b.Cause = api.AsideUndo
	}
	err = b.dropImageVersions(u.items)
	return pathsOf(slices.DeleteFunc(u.items, func(it *item) bool { return !slices.Contains(b.Items, it) })), err
}

// addJournals also sets aside any journal that has appeared beside a file.
// Otherwise SQLite would apply it to the database that comes back.
func (u *UndoPlan) addJournals() error {
	b, listed := u.batch, map[rawText]bool{}
	for _, it := range b.Items {
		listed[it.Path] = true
	}
	for _, it := range u.items {
		for _, suffix := range journalSuffixes {
			journal := &item{Path: it.Path + rawText(suffix), Image: fingerprint(nil)}
			if it.Rights != nil || listed[journal.Path] {
				continue
			}
			var found *entry
			err := b.atNode(journal, func(parent beneath.Dir, name string) (err error) {
				found, err = loadOne(parent.Path(name))
				return err
			})
			if found.isFile() {
				b.Items, u.items = append(b.Items, journal), append(u.items, journal)
			} else if fault.IsIO(err) && !errors.Is(err, unix.ENAMETOOLONG) {
				return err
			}
		}
	}
	return nil
}

// reclaim marks the files that are back as the node's own, even if an image has the same bytes. If a restore
// had set them aside, they also get their old origins, and so are held back as before.
func (u *UndoPlan) reclaim() error {
	l := u.local
	etc, shared, err := l.outcomes(choice{})
	if err != nil {
		return err
	}
	var oldEtc, oldShared *entry
	if etcThen, sharedThen := l.recordsIn(u.batch.dir); u.batch.Cause == api.AsideRestore && originsList.IsIn(sharedThen.Records) {
		var etcErr, sharedErr error
		oldEtc, etcErr = etcThen.loadOrigins()
		oldShared, sharedErr = sharedThen.read(originsList)
		oldNotes, notesErr := loadNotes(sharedThen.Records)
		if err := cmp.Or(etcErr, sharedErr, notesErr); err != nil {
			return err
		}
		for _, it := range u.items {
			if _, isApplication := shared.notes.Builds[it.Path]; isApplication {
				shared.notes.Builds[it.Path] = oldNotes.Builds[it.Path]
			}
		}
	}
	for _, it := range u.items {
		if subpath.Within(string(it.Path), "/etc") {
			etc.reclaim(it, oldEtc)
		} else {
			shared.reclaim(it, oldShared)
		}
	}
	return cmp.Or(etc.notes.save(l.Etc.Records), l.Etc.saveOrigins(etc.origin), shared.notes.save(l.Shared.Records), l.Shared.save(shared.origin))
}

func (o *outcome) reclaim(it *item, oldOrigins *entry) {
	name := string(it.Path)
	if oldOrigins != nil {
		origin, now := o.find(oldOrigins, name), o.find(o.origin, name)
		if it.Rights != nil && origin.isDir() && now.isDir() {
			origin = origin.withChildren(now.children)
		}
		o.origin.put(strings.TrimPrefix(name, o.name), origin)
	}
	if it.Rights != nil {
		return
	}
	if o.notes.Claims == nil {
		o.notes.Claims = map[rawText]claim{}
	}
	for file, mine := range new(claims).nodeFiles(name, nil, o.find(o.node, name)) {
		if _, claimed := o.notes.Claims[rawText(file)]; !claimed && sameContent(o.find(o.origin, file), mine) {
			o.notes.Claims[rawText(file)] = claim{}
		}
	}
}
