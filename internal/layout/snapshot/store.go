// Package snapshot is the store of the layout "snapshot": one btrfs, with a subvolume for each deployment.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/pkg/partition"
	subvolumes "github.com/osupgrade/osupgrade/pkg/snapshot"
)

// Store implements layout.Store.
type Store struct {
	pool *subvolumes.Pool
	disk *partition.Disk
}

// Open mounts nothing until it is asked for a tree.
func Open(disk *partition.Disk, writable bool) Store {
	return Store{subvolumes.NewPool(disk, writable), disk}
}

// Places lists the subvolumes.
func (s Store) Places() ([]string, error) {
	places, err := s.pool.Places()
	if err != nil && s.mendable() {
		return nil, fmt.Errorf("%w: %s, and osupgrade repair restores it", err, superblockDamage)
	}
	return places, err
}

// Root gives a subvolume's path.
func (s Store) Root(place string) (string, error) { return s.pool.Root(place) }

// Stamp changes with each write to a subvolume.
func (s Store) Stamp(place string) string { return s.pool.Stamp(place) }

// Create takes a snapshot of the place from.
func (s Store) Create(ctx context.Context, id int, from string, kept []string) (layout.Draft, error) {
	place, root, err := s.pool.Create(ctx, id, from, kept)
	if err != nil {
		return layout.Draft{}, err
	}
	pool, err := poolID(s.disk)
	return layout.Draft{
		Place: place, Root: root, RootArgs: s.pool.RootArgs(place), Clones: true, Pool: pool,
		Commit: func(seal func() error) error { return s.pool.Commit(place, seal) },
	}, err
}

// Remove deletes a subvolume, and waits for its space.
func (s Store) Remove(ctx context.Context, place string) error { return s.pool.Remove(ctx, place) }

// Sweep deletes each subvolume that is not kept.
func (s Store) Sweep(ctx context.Context, kept []string) error {
	places, err := s.Places()
	for _, place := range places {
		if !slices.Contains(kept, place) {
			err = errors.Join(err, s.Remove(ctx, place))
		}
	}
	return err
}

// Close unmounts the pool.
func (s Store) Close() error { return s.pool.Close() }
