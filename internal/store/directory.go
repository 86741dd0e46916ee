package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

const (
	// Trees is where an adopted machine has its deployments, below its root.
	Trees = "osupgrade/deployments"
	// OldPlace is the root itself, and OldID the number that its system has among the deployments.
	OldPlace, OldID = "old", 1

	// A tree gets this suffix before it is deleted, so that half of one never counts.
	removedSuffix = ".removed"
)

// Machine is what the layout "directory" is laid on.
type Machine struct {
	// Root is the machine's own root filesystem, and Type the kind of that.
	Root, Type string
	// Entries has a directory for each deployment, with what GRUB loads. The boot order fills it.
	Entries string
	// RootArgs make Root the kernel's root.
	RootArgs []string
	// HasOld is true while the old system is a fallback.
	HasOld bool
}

// directory is the layout "directory": a plain directory for each deployment.
type directory struct {
	Machine
	// parent is the place whose files the draft may share.
	parent string
}

// InDirectory opens the store of an adopted machine. Nothing of it need exist yet.
func InDirectory(m Machine) Store { return &directory{Machine: m} }

func (d *directory) path(place string) string { return filepath.Join(d.Machine.Root, place) }

func (d *directory) Filesystem() string    { return d.Type }
func (*directory) Capacity() int           { return math.MaxInt }
func (*directory) SharesSpace() bool       { return true }
func (*directory) Keep(configured int) int { return configured }
func (*directory) Stamp(string) string     { return "" }
func (*directory) Mend() ([]string, error) { return nil, nil }
func (*directory) Close() error            { return nil }

func (d *directory) Places() ([]string, error) {
	names, err := namesIn(d.path(Trees))
	var places []string
	if d.HasOld {
		places = append(places, OldPlace)
	}
	for _, name := range names {
		if _, err := strconv.Atoi(name); err == nil {
			places = append(places, Trees+"/"+name)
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

func (d *directory) Root(place string) (string, error) {
	if place == OldPlace {
		return d.Machine.Root, nil
	}
	_, err := os.Lstat(d.path(place))
	return d.path(place), err
}

// RootArgs name an init in the tree, which makes that tree the root.
func (d *directory) RootArgs(place string) []string {
	return append(slices.Clone(d.Machine.RootArgs), "init=/"+place+"/"+deployment.Binary)
}

func (d *directory) Create(ctx context.Context, id int, from string, _ []string) (Draft, error) {
	place := fmt.Sprintf("%s/%d", Trees, id)
	if err := d.Remove(ctx, place); err != nil {
		return Draft{}, err
	}
	// Earlier deployments have setuid programs that their successors have mended.
	if err := os.MkdirAll(d.path(Trees), 0o700); err != nil {
		return Draft{}, err
	}
	d.parent = from
	return Draft{Place: place, Root: d.path(place)}, os.Mkdir(d.path(place), 0o755)
}

func (d *directory) Commit(place string, seal func() error) error {
	if d.parent != "" && d.parent != OldPlace {
		if err := deployment.LinkUnchanged(d.path(place), d.path(d.parent)); err != nil {
			return err
		}
	}
	if err := record.SyncFS(d.path(place)); err != nil {
		return err
	}
	return seal()
}

func (d *directory) Remove(_ context.Context, place string) error {
	if !strings.HasPrefix(place, Trees+"/") {
		return fmt.Errorf("%s is no tree of osupgrade's, and stays", place)
	}
	if err := removeWhole(filepath.Join(d.Entries, path.Base(place))); err != nil {
		return err
	}
	return removeWhole(d.path(place))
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

func (d *directory) Sweep(ctx context.Context, kept []string) error {
	trees, treesErr := namesIn(d.path(Trees))
	entries, entriesErr := namesIn(d.Entries)
	err := errors.Join(treesErr, entriesErr)
	for _, name := range append(trees, entries...) {
		if place := Trees + "/" + name; !slices.Contains(kept, place) && (!d.HasOld || name != strconv.Itoa(OldID)) {
			err = errors.Join(err, d.Remove(ctx, place))
		}
	}
	return err
}
