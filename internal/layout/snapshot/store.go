// Package snapshot is the store of the layout "snapshot": one btrfs, with a subvolume for each deployment.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/pkg/partition"
	subvolume "github.com/osupgrade/osupgrade/pkg/snapshot"
)

const (
	// GRUB looks in this directory, so only complete trees are moved there.
	deploymentsDir = "deployments"
	// draftName is the subvolume that is being written.
	draftName = "draft"
)

// Store implements layout.Store. A place is a subvolume's path, "deployments/N".
type Store struct {
	disk     *partition.Disk
	writable bool
	mount    *partition.Mount
	// drafting is the place that the draft will become, while one is being written.
	drafting string
}

// Open mounts nothing until it is asked for a tree.
func Open(disk *partition.Disk, writable bool) *Store { return &Store{disk: disk, writable: writable} }

// path mounts the pool if necessary, and returns a path in it.
func (s *Store) path(name string) (string, error) {
	if s.mount == nil {
		mount, err := s.disk.Mount(partition.Pool, s.writable)
		if err != nil {
			return "", err
		}
		s.mount = mount
	}
	return filepath.Join(s.mount.Path(), name), nil
}

// Places lists the subvolumes.
func (s *Store) Places() ([]string, error) {
	places, err := s.list()
	if err != nil && s.mendable() {
		return nil, fmt.Errorf("%w: %s, and osupgrade repair restores it", err, superblockDamage)
	}
	return places, err
}

func (s *Store) list() (places []string, err error) {
	dir, err := s.path(deploymentsDir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if _, err := strconv.Atoi(e.Name()); err == nil {
			places = append(places, deploymentsDir+"/"+e.Name())
		}
	}
	if _, err := os.Lstat(filepath.Join(s.mount.Path(), draftName)); err == nil {
		places = append(places, draftName)
	}
	return places, nil
}

// Root gives a subvolume's path.
func (s *Store) Root(place string) (string, error) {
	if place == draftName {
		return "", errors.New("the draft was never committed")
	}
	return s.path(place)
}

// Stamp changes with each write to a subvolume.
func (s *Store) Stamp(place string) string {
	root, err := s.Root(place)
	if err != nil {
		return ""
	}
	return subvolume.Stamp(root)
}

// Create takes a snapshot of the place from, so that unchanged files cost nothing.
func (s *Store) Create(ctx context.Context, id int, from string, _ []string) (layout.Draft, error) {
	root, err := s.newDraft(ctx, from)
	if err != nil {
		return layout.Draft{}, err
	}
	place := fmt.Sprintf("%s/%d", deploymentsDir, id)
	s.drafting = place
	pool, _ := s.disk.Find(partition.Pool)
	draft := layout.Draft{
		Place: place, Root: root, Clones: true,
		RootArgs: []string{"root=PARTUUID=" + pool.UUID, "rootfstype=btrfs", "rootflags=subvol=" + place},
		Commit:   func(seal func() error) error { return s.commit(place, seal) },
	}
	draft.Pool, err = poolID(s.disk)
	return draft, err
}

// newDraft replaces the draft that an interrupted run may have left.
func (s *Store) newDraft(ctx context.Context, from string) (root string, err error) {
	if err := s.Remove(ctx, draftName); err != nil {
		return "", err
	}
	top := s.mount.Path()
	if err := os.MkdirAll(filepath.Join(top, deploymentsDir), 0o700); err != nil {
		return "", err
	}
	root = filepath.Join(top, draftName)
	if from == "" {
		err = subvolume.Create(root)
	} else {
		err = subvolume.Take(root, filepath.Join(top, from))
	}
	if err != nil {
		return "", err
	}
	return root, os.Chmod(root, 0o755)
}

// commit calls seal before the tree gets the name under which GRUB finds it.
func (s *Store) commit(place string, seal func() error) error {
	if place != s.drafting {
		return errors.New("nothing is being written to " + place)
	}
	if err := seal(); err != nil {
		return err
	}
	// A transaction may commit the rename ahead of data that is still in memory.
	if err := s.mount.Sync(); err != nil {
		return err
	}
	// Rename first, because a read-only subvolume cannot move to another directory.
	final := filepath.Join(s.mount.Path(), place)
	if err := os.Rename(filepath.Join(s.mount.Path(), draftName), final); err != nil {
		return err
	}
	s.drafting = ""
	if err := subvolume.MakeReadOnly(final); err != nil {
		return err
	}
	return s.mount.Sync()
}

// Remove deletes a subvolume, and waits for its space.
func (s *Store) Remove(ctx context.Context, place string) error {
	if place == s.drafting {
		place, s.drafting = draftName, ""
	}
	path, err := s.path(place)
	if err != nil {
		return err
	}
	return subvolume.Delete(ctx, path)
}

// Sweep deletes each subvolume that is not kept.
func (s *Store) Sweep(ctx context.Context, kept []string) error {
	places, err := s.Places()
	for _, place := range places {
		if !slices.Contains(kept, place) {
			err = errors.Join(err, s.Remove(ctx, place))
		}
	}
	return err
}

// Close unmounts the pool.
func (s *Store) Close() error {
	if s.mount == nil {
		return nil
	}
	mount := s.mount
	s.mount = nil
	return mount.Close()
}
