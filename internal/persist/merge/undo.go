package merge

import (
	"cmp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Undoing puts files back that were set aside.
type Undoing struct {
	// Name is the batch's, and Paths lists what goes back.
	Name  string
	Paths []string

	local Local
	batch *batch
	items []*item
}

// PlanUndo takes the name of a batch, or absolute paths in the newest one that has any of them.
// With neither it takes the newest batch. It writes nothing.
func (l Local) PlanUndo(name string, paths []string) (*Undoing, error) {
	list, err := l.Etc.Asides.batches()
	if err != nil {
		return nil, err
	}
	for _, b := range list {
		items := slices.DeleteFunc(slices.Clone(b.Items), func(it *item) bool {
			return paths != nil && !slices.ContainsFunc(paths, func(p string) bool { return related(p, string(it.Path)) })
		})
		// What an undo displaced is put back only by name, or a second undo would cancel the first.
		if len(items) > 0 && (name == b.name() || name == "" && b.Cause != api.AsideUndo) {
			return &Undoing{b.name(), pathsOf(items), l, b, items}, nil
		}
	}
	if name == "" && paths == nil {
		return &Undoing{}, nil
	}
	return nil, fault.Usage.Errorf("not-set-aside", "no files are set aside as %s: osupgrade status lists what is", cmp.Or(name, text.Some(paths)))
}

// Apply puts the files back, all or none. What has been written in their place since stays set aside,
// and is listed.
func (u *Undoing) Apply() (displaced []string, err error) {
	b, whole := u.batch, len(u.items) == len(u.batch.Items)
	b.Deployment = u.local.Etc.ID
	if err := b.exchange(u.items, b.save); err != nil {
		return nil, err
	}
	if err := u.reclaim(); err != nil {
		return nil, err
	}
	if whole {
		b.Cause = api.AsideUndo
	}
	err = b.dropImagesFiles(u.items)
	return pathsOf(slices.DeleteFunc(u.items, func(it *item) bool { return !slices.Contains(b.Items, it) })), err
}

// reclaim makes what is back the node's again, even where an image has the same bytes. After a
// restore it also gets its origin back, and so is held back as it was.
func (u *Undoing) reclaim() error {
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
		if err := cmp.Or(etcErr, sharedErr); err != nil {
			return err
		}
	}
	for _, it := range u.items {
		if within(string(it.Path), "/etc") {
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
	for file, mine := range new(claims).own(name, nil, o.find(o.node, name)) {
		if _, claimed := o.notes.Claims[rawText(file)]; !claimed && sameContent(o.find(o.origin, file), mine) {
			o.notes.Claims[rawText(file)] = claim{}
		}
	}
}
