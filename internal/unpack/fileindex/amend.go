package fileindex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// Amend reads paths of the tree again, with all that is under them, after the
// caller has added, replaced or removed them. Parents that the index lacks are
// added too. The layers' listings stay as they are.
func Amend(indexDir, root string, paths ...string) error {
	index, err := load(indexDir)
	if err != nil {
		return err
	}
	top, err := beneath.Open(root)
	if err != nil {
		return err
	}
	defer top.Close()
	for _, p := range paths {
		if err := index.amend(top, Clean(p)); err != nil {
			return fmt.Errorf("index %s: %w", p, err)
		}
	}
	return index.save(indexDir)
}

// Rewrite lets edit change each entry, and the tree alike.
func Rewrite(indexDir string, edit func(*Entry) error) error {
	index, err := load(indexDir)
	if err != nil {
		return err
	}
	for _, e := range index {
		if err := edit(e); err != nil {
			return err
		}
	}
	return index.save(indexDir)
}

// Clean gives the form that paths have in an index. As in a chroot, ".." stops
// at the root.
func Clean(p string) string {
	if p = path.Clean("/" + p)[1:]; p == "" {
		return "."
	}
	return p
}

// Under reports whether the clean path p is dir, or lies under it.
func Under(p, dir string) bool {
	rest, ok := strings.CutPrefix(p, dir)
	return dir == "." || ok && (rest == "" || rest[0] == '/')
}

type byPath map[string]*Entry

func load(indexDir string) (byPath, error) {
	index := byPath{}
	return index, Files.Read(indexDir, func(e Entry) error {
		index[e.Path] = &e
		return nil
	})
}

func (index byPath) save(indexDir string) error {
	return Files.Replace(indexDir, slices.SortedFunc(maps.Values(index), func(a, b *Entry) int { return strings.Compare(a.Path, b.Path) }))
}

func (index byPath) amend(top beneath.Dir, p string) error {
	maps.DeleteFunc(index, func(known string, _ *Entry) bool { return Under(known, p) })
	if err := index.add(top, p, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for ; index[p] != nil && path.Dir(p) != "." && index[path.Dir(p)] == nil; p = path.Dir(p) {
		if err := index.add(top, path.Dir(p), false); err != nil {
			return err
		}
	}
	return nil
}

func (index byPath) add(top beneath.Dir, p string, deep bool) error {
	e, err := DescribePath(context.Background(), top, p, Cache)
	if err != nil {
		return err
	}
	e.Xattrs = Own(e.Xattrs, nil)
	index[p] = &e
	if !deep || e.Type != Dir {
		return nil
	}
	names, err := namesAt(top, p)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := index.add(top, path.Join(p, name), true); err != nil {
			return err
		}
	}
	return nil
}

// DescribePath is Describe for a path below top.
func DescribePath(ctx context.Context, top beneath.Dir, p string, from Source) (e Entry, err error) {
	err = top.In(p, func(dir beneath.Dir, name string) error {
		st, err := dir.Stat(name)
		if err == nil {
			e, err = Describe(ctx, dir, name, &st, from)
		}
		return err
	})
	e.Path = p
	return e, err
}

func namesAt(top beneath.Dir, p string) ([]string, error) {
	dir, err := top.Sub(p)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Names()
}
