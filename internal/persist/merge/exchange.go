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

// exchange swaps the items' slots with the node's paths, all or none. Each swap is one rename, so the
// node's version is on the disk at every instant. begin must write the plan to the disk.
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
			if backErr := b.rollBack(); backErr != nil {
				return fmt.Errorf("%w; undoing the changes failed too, so the next boot will undo them: %w", err, backErr)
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

// rollBack undoes each unfinished move that has already happened.
func (b *batch) rollBack() error {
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
	return b.dropImageVersions(moving)
}

// dropImageVersions deletes each of the items whose slot holds only the
// image's version. It deletes the batch if no item is left.
func (b *batch) dropImageVersions(items []*item) error {
	fromImage, needed := map[*item]bool{}, map[string]bool{}
	for _, it := range items {
		var err error
		if fromImage[it], err = b.holdsImageVersion(it); err != nil {
			return err
		}
		if database := databaseOf(string(it.Path)); !fromImage[it] {
			needed[database] = true
		}
	}
	// A database and its journals are kept together.
	for _, it := range items {
		fromImage[it] = fromImage[it] && !needed[databaseOf(string(it.Path))]
	}
	b.Items = slices.DeleteFunc(slices.Clone(b.Items), func(it *item) bool { return fromImage[it] })
	if err := b.save(); err != nil {
		return err
	}
	if len(b.Items) == 0 {
		return RemoveAll(b.dir)
	}
	for _, it := range items {
		if fromImage[it] && it.Rights == nil {
			if err := beneath.Reach(b.slot(it), RemoveAll); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *batch) holdsImageVersion(it *item) (bool, error) {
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

// swap exchanges an item's slot with the node's path. Either may be missing. If to
// is set, it changes only the path's owner and permissions.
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
		return fmt.Errorf("%s is missing, or %s is no longer a directory (%w): make it, and try again", it.Path, filepath.Dir(string(it.Path)), err)
	}
	return beneath.Failure("replace", string(it.Path), err)
}

// atNode calls do with an item's place among the node's files. It follows no
// link, since the owner of a home could have put one there.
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

// makeDirs is like os.MkdirAll with mode 0700, and also works for paths longer than PATH_MAX.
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
