package merge

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// exchange has some items change places with the node's paths, all or none. Each is one
// rename, so the node's version is on the disk at every instant. begin makes the plan durable.
func (b *batch) exchange(items []*item, begin func() error) (err error) {
	for _, it := range items {
		if it.Move, err = b.planMove(it); err != nil {
			return err
		}
	}
	if err := begin(); err != nil {
		return err
	}
	for _, it := range items {
		if err := b.swap(it, it.Rights); err != nil {
			if backErr := b.takeBack(); backErr != nil {
				return fmt.Errorf("%w; the next boot takes back what was changed, since that failed too: %w", err, backErr)
			}
			return fmt.Errorf("%w; nothing was changed", err)
		}
		afterStep()
	}
	if err := record.SyncFS(b.dir); err != nil {
		return err
	}
	for _, it := range items {
		it.Rights, it.Move = it.Move.Rights, nil
	}
	return b.save()
}

func (b *batch) planMove(it *item) (m *move, err error) {
	m = &move{}
	if it.Rights == nil {
		m.Inode, err = inodeAt(b.slot(it))
		return m, err
	}
	return m, b.atNode(it, func(parent beneath.Dir, name string) error {
		now, err := loadOne(parent.Path(name))
		if err == nil {
			m.Rights = rightsOf(now)
		}
		return err
	})
}

// takeBack undoes those of the moves under way that have happened.
func (b *batch) takeBack() error {
	var moving []*item
	for _, it := range slices.Backward(b.Items) {
		if it.Move == nil {
			continue
		}
		inode, err := inodeAt(b.slot(it))
		if err == nil && (it.Rights != nil || inode != it.Move.Inode) {
			err = b.swap(it, it.Move.Rights)
		}
		if err != nil {
			return err
		}
		moving = append(moving, it)
	}
	if err := record.SyncFS(b.dir); err != nil {
		return err
	}
	for _, it := range moving {
		it.Move = nil
	}
	return b.dropImagesFiles(moving)
}

// dropImagesFiles forgets those of some items whose slots hold only what an image gave. A batch with no items goes.
func (b *batch) dropImagesFiles(items []*item) error {
	spent, needed := map[*item]bool{}, map[string]bool{}
	for _, it := range items {
		var err error
		if spent[it], err = b.holdsImages(it); err != nil {
			return err
		}
		if database := databaseOf(string(it.Path)); !spent[it] {
			needed[database] = true
		}
	}
	// A database and its journals are kept together.
	for _, it := range items {
		spent[it] = spent[it] && !needed[databaseOf(string(it.Path))]
	}
	b.Items = slices.DeleteFunc(slices.Clone(b.Items), func(it *item) bool { return spent[it] })
	if err := b.save(); err != nil {
		return err
	}
	if len(b.Items) == 0 {
		return RemoveAll(b.dir)
	}
	for _, it := range items {
		if spent[it] && it.Rights == nil {
			if err := beneath.Reach(b.slot(it), RemoveAll); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *batch) holdsImages(it *item) (bool, error) {
	if it.Rights != nil {
		return it.Image == fingerprintOfRights(it.Rights), nil
	}
	held, err := loadTree(b.slot(it))
	if errors.Is(err, fs.ErrNotExist) {
		return it.Image == fingerprint(nil), nil
	} else if err != nil {
		return false, err
	}
	err = held.each((*entry).hash)
	return fingerprint(held) == it.Image, err
}

// swap exchanges an item's slot and the node's path, either of which may be empty. Given rights, it sets those instead.
func (b *batch) swap(it *item, to *rights) error {
	err := b.atNode(it, func(parent beneath.Dir, name string) error {
		if to != nil {
			now, err := loadOne(parent.Path(name))
			if err == nil && !sameType(now, to.entry()) {
				err = errors.New("it has become another type of file")
			}
			if err != nil {
				return err
			}
			return step{name: string(it.Path), old: now, new: to.entry()}.setAttributes(parent, name)
		}
		return beneath.Reach(b.slot(it), func(slot string) error {
			err := unix.Renameat2(unix.AT_FDCWD, slot, int(parent), name, unix.RENAME_EXCHANGE)
			if errors.Is(err, unix.ENOENT) {
				err = unix.Renameat2(unix.AT_FDCWD, slot, int(parent), name, unix.RENAME_NOREPLACE)
			}
			if errors.Is(err, unix.ENOENT) {
				err = unlessMissing(unix.Renameat2(int(parent), name, unix.AT_FDCWD, slot, unix.RENAME_NOREPLACE))
			}
			return err
		})
	})
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%s, or its directory, is locked (%w): unlock it with chattr -ia, and try again", it.Path, err)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%s is a mount point (%w): unmount it, and try again", it.Path, err)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return fmt.Errorf("%s is missing, or %s is no directory any more (%w): make it, and try again", it.Path, filepath.Dir(string(it.Path)), err)
	}
	return beneath.Failure("replace", string(it.Path), err)
}

// atNode finds an item's path among the node's files. It follows no link, since a home's owner could put one in the way.
func (b *batch) atNode(it *item, do func(parent beneath.Dir, name string) error) error {
	dir, name := b.store.Shared, string(it.Path)
	if subpath.Within(name, "/etc") {
		dir, name = b.store.Etc(b.Deployment), strings.TrimPrefix(name, "/etc")
	}
	top, err := beneath.Open(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	return top.In(name[1:], do)
}

func inodeAt(name string) (uint64, error) {
	var st unix.Stat_t
	err := beneath.Reach(name, func(name string) error { return beneath.Failure("stat", name, unix.Lstat(name, &st)) })
	return st.Ino, unlessMissing(err)
}

// makeDirs is os.MkdirAll for private directories, of any length.
func makeDirs(dir string) error {
	mkdir := func(name string) error { return beneath.Failure("mkdir", name, unix.Mkdir(name, 0o700)) }
	err := beneath.Reach(dir, mkdir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDirs(filepath.Dir(dir)); err == nil {
			err = beneath.Reach(dir, mkdir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
