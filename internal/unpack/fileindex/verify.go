package fileindex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// Kind says how a path differs from the index.
type Kind string

// The kinds of difference.
const (
	Changed Kind = "changed"
	Missing Kind = "missing"
	Extra   Kind = "extra"
)

// Difference is one path at which a tree departs from its index.
type Difference struct {
	Path   string `json:"path"`
	Kind   Kind   `json:"kind"`
	Detail string `json:"detail,omitempty"`
}

// Verify compares a tree with its index: types, contents, modes, owners, link
// targets and extended attributes, but not times or link counts. It passes
// over the subtrees in ignore, the index itself, and the filesystem's
// lost+found. An extra directory is one difference, whatever it holds, and a
// file that cannot be read is a changed one. The result is sorted by path.
func Verify(ctx context.Context, indexDir, root string, ignore ...string) ([]Difference, error) {
	index, err := load(indexDir)
	if err != nil {
		return nil, err
	}
	top, err := beneath.Open(root)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	v := &verifier{top: top, root: root, index: index}
	if v.self, err = os.Stat(indexDir); err != nil {
		return nil, err
	}
	for _, p := range ignore {
		v.ignore = append(v.ignore, Clean(p))
	}

	group, ctx := errgroup.WithContext(ctx)
	// Most of the time goes to waiting for the disk.
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	if index["."] == nil {
		v.findExtras(".")
	}
	for p, want := range index {
		if !v.ignored(p) && ctx.Err() == nil {
			group.Go(func() error { return v.check(ctx, want) })
		}
	}
	group.Go(ctx.Err)
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(v.found, func(a, b Difference) int { return strings.Compare(a.Path, b.Path) })
	return v.found, nil
}

type verifier struct {
	top    beneath.Dir
	root   string
	self   fs.FileInfo
	index  byPath
	ignore []string

	mu    sync.Mutex
	found []Difference
}

func (v *verifier) ignored(p string) bool {
	return subpath.Within(p, v.ignore...)
}

func (v *verifier) report(p string, kind Kind, detail string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.found = append(v.found, Difference{p, kind, detail})
}

func (v *verifier) check(ctx context.Context, want *Entry) error {
	got, err := DescribePath(ctx, v.top, want.Path, Disk)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		v.report(want.Path, Missing, "")
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: run as root", err)
	case err != nil:
		v.report(want.Path, Changed, "unreadable: "+err.Error())
		return nil
	}
	if details := compare(want, &got); len(details) > 0 {
		v.report(want.Path, Changed, strings.Join(details, "; "))
	}
	if want.Type == Dir && got.Type == Dir {
		v.findExtras(want.Path)
	}
	return nil
}

func (v *verifier) findExtras(dir string) {
	names, err := namesAt(v.top, dir)
	if err != nil {
		v.report(dir, Changed, "unreadable: "+err.Error())
	}
	for _, name := range names {
		p := path.Join(dir, name)
		if v.index[p] != nil || v.ignored(p) || p == "lost+found" {
			continue
		}
		if info, err := os.Lstat(filepath.Join(v.root, p)); err != nil || !os.SameFile(info, v.self) {
			v.report(p, Extra, "")
		}
	}
}

func compare(want, got *Entry) (details []string) {
	if got.Type != want.Type {
		return []string{fmt.Sprintf("a %s, was a %s", got.Type, want.Type)}
	}
	note := func(differs bool, format string, args ...any) {
		if differs {
			details = append(details, fmt.Sprintf(format, args...))
		}
	}
	note(got.Type == File && got.Sum != want.Sum, "content")
	note(got.Type != File && got.Size != want.Size, "device number")
	note(got.Link != want.Link, "target %q, was %q", got.Link, want.Link)
	note(got.Mode != want.Mode, "mode %04o, was %04o", got.Mode, want.Mode)
	note(got.UID != want.UID || got.GID != want.GID, "owner %d:%d, was %d:%d", got.UID, got.GID, want.UID, want.GID)
	note(!slices.Equal(Own(got.Xattrs, want.Xattrs), want.Xattrs), "extended attributes")
	return details
}
