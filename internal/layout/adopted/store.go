package adopted

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
)

// A tree gets this suffix before it is deleted, so that a half-deleted tree is never listed.
const removedSuffix = ".removed"

// store has a plain directory for each deployment, on the machine's own root filesystem.
type store struct{ l *Layout }

func (s store) path(place string) string { return filepath.Join(s.l.RootDir, place) }

func isTree(place string) bool { return strings.HasPrefix(place, layout.AdoptedTrees+"/") }

func (store) Stamp(string) string { return "" }

func (s store) Places() ([]string, error) {
	names, err := namesIn(s.path(layout.AdoptedTrees))
	var places []string
	for _, name := range names {
		if _, err := strconv.Atoi(name); err == nil {
			places = append(places, layout.AdoptedTrees+"/"+name)
		}
	}
	return places, err
}

func namesIn(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

func (s store) Root(place string) (string, error) {
	if !isTree(place) {
		return "", fmt.Errorf("%s is no tree of osupgrade's", place)
	}
	_, err := os.Lstat(s.path(place))
	return s.path(place), err
}

func (s store) Create(ctx context.Context, id int, from string, _ []string) (layout.Draft, error) {
	place := fmt.Sprintf("%s/%d", layout.AdoptedTrees, id)
	if err := s.Remove(ctx, place); err != nil {
		return layout.Draft{}, err
	}
	// Only root may enter, since older deployments may have setuid programs with known flaws.
	if err := os.MkdirAll(s.path(layout.AdoptedTrees), 0o700); err != nil {
		return layout.Draft{}, err
	}
	return layout.Draft{
		Place: place, Root: s.path(place),
		// The init in the tree makes that tree the root.
		RootArgs: append(slices.Clone(s.l.RootArgs), "init=/"+place+"/"+deployment.Binary),
		Commit:   func(seal func() error) error { return s.commit(place, from, seal) },
	}, os.Mkdir(s.path(place), 0o755)
}

// commit replaces each file that the parent has too with a hard link.
func (s store) commit(place, parent string, seal func() error) error {
	if isTree(parent) {
		if err := deployment.LinkUnchanged(s.path(place), s.path(parent)); err != nil {
			return err
		}
	}
	if err := record.SyncFS(s.path(place)); err != nil {
		return err
	}
	return seal()
}

func (s store) Remove(_ context.Context, place string) error {
	if !isTree(place) {
		return fmt.Errorf("%s is no tree of osupgrade's, and stays", place)
	}
	if err := removeWhole(filepath.Join(s.l.entries(), path.Base(place))); err != nil {
		return err
	}
	return removeWhole(s.path(place))
}

func removeWhole(dir string) error {
	doomed := strings.TrimSuffix(dir, removedSuffix) + removedSuffix
	if dir != doomed {
		if err := os.RemoveAll(doomed); err != nil {
			return err
		}
		if err := os.Rename(dir, doomed); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if err := record.Checkpoint(doomed); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(doomed); err != nil {
		return err
	}
	// XFS and btrfs give the space back only now.
	return record.SyncFS(filepath.Dir(dir))
}

func (s store) Sweep(ctx context.Context, kept []string) error {
	trees, treesErr := namesIn(s.path(layout.AdoptedTrees))
	entries, entriesErr := namesIn(s.l.entries())
	err := errors.Join(treesErr, entriesErr)
	for _, name := range append(trees, entries...) {
		if place := layout.AdoptedTrees + "/" + name; !slices.Contains(kept, place) && (s.l.Finished || name != oldEntryName) {
			err = errors.Join(err, s.Remove(ctx, place))
		}
	}
	return err
}
