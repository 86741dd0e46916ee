package fileindex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// Amend reads paths of the tree again, with all that is under them, after the
// caller has added, replaced or removed them. Parents that the index lacks are
// added too. The layers' listings stay as they are.
func Amend(indexDir, root string, paths ...string) error {
	return AmendHashed(indexDir, root, nil, paths...)
}

// AmendHashed is Amend for a caller that has the sums of some of the files, by path.
func AmendHashed(indexDir, root string, sums map[string]Sum, paths ...string) error {
	top, err := beneath.Open(root)
	if err != nil {
		return err
	}
	defer top.Close()
	found, parents, changed := amendment{top, sums, byPath{}}, map[string]bool{}, map[string]bool{}
	for _, p := range paths {
		p = Clean(p)
		if err := found.add(p, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("index %s: %w", p, err)
		}
		changed[p] = true
		for dir := path.Dir(p); found.entries[p] != nil && dir != "."; dir = path.Dir(dir) {
			parents[dir] = true
		}
	}
	return rewrite(indexDir, func(e *Entry) (bool, error) {
		delete(parents, e.Path)
		return !underAny(e.Path, changed), nil
	}, func() ([]*Entry, error) {
		for dir := range parents {
			if err := found.add(dir, false); err != nil {
				return nil, fmt.Errorf("index %s: %w", dir, err)
			}
		}
		return slices.SortedFunc(maps.Values(found.entries), func(a, b *Entry) int { return strings.Compare(a.Path, b.Path) }), nil
	})
}

func underAny(p string, dirs map[string]bool) bool {
	for end := len(p); end > 0; end = strings.LastIndexByte(p[:end], '/') {
		if dirs[p[:end]] {
			return true
		}
	}
	return dirs["."]
}

// Rewrite lets edit change each entry, and the tree alike.
func Rewrite(indexDir string, edit func(*Entry) error) error {
	return rewrite(indexDir, func(e *Entry) (bool, error) { return true, edit(e) }, func() ([]*Entry, error) { return nil, nil })
}

// rewrite passes the list of files through keep, one entry at a time, and then adds more.
// It replaces the list atomically and durably.
func rewrite(indexDir string, keep func(*Entry) (bool, error), more func() ([]*Entry, error)) (err error) {
	list := Files.Encode(func(yield func(*Entry) bool) {
		var current Entry
		err = Files.Read(indexDir, func(e Entry) error {
			current = e
			kept, err := keep(&current)
			if kept {
				yield(&current)
			}
			return err
		})
		var added []*Entry
		if err == nil {
			added, err = more()
		}
		slices.Values(added)(yield)
	})
	if err != nil {
		return err
	}
	return record.WriteFile(filepath.Join(indexDir, Files.file), list.data, 0o600)
}

// Clean gives the form that paths have in an index. As in a chroot, ".." stops
// at the root.
func Clean(p string) string {
	if p = path.Clean("/" + p)[1:]; p == "" {
		return "."
	}
	return p
}

type byPath map[string]*Entry

func load(indexDir string) (byPath, error) {
	index := byPath{}
	return index, Files.Read(indexDir, func(e Entry) error {
		index[e.Path] = &e
		return nil
	})
}

// amendment is what is read anew from a tree.
type amendment struct {
	top     beneath.Dir
	sums    map[string]Sum
	entries byPath
}

func (a amendment) add(p string, deep bool) error {
	sum, hashed := a.sums[p]
	from := Cache
	if hashed {
		from = nowhere
	}
	e, err := DescribePath(context.Background(), a.top, p, from)
	if err != nil {
		return err
	}
	if e.Xattrs = Own(e.Xattrs, nil); hashed {
		e.Sum = sum
	}
	if a.entries[p] = &e; !deep || e.Type != Dir {
		return nil
	}
	names, err := namesAt(a.top, p)
	for i := 0; i < len(names) && err == nil; i++ {
		err = a.add(path.Join(p, names[i]), true)
	}
	return err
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
