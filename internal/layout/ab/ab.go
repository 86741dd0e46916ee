// Package ab is the store of the layout "ab": two ext4 partitions, with one deployment each.
package ab

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Store implements layout.Store.
type Store struct{ slots *partition.Slots }

// Open mounts nothing until it is asked for a tree.
func Open(disk *partition.Disk) Store { return Store{partition.NewSlots(disk)} }

// Places gives both slots.
func (s Store) Places() ([]string, error) { return s.slots.Places() }

// Root mounts a slot.
func (s Store) Root(place string) (string, error) { return s.slots.Root(place) }

// Stamp is "", since ext4 does not tell whether a tree has changed.
func (Store) Stamp(string) string { return "" }

// Create formats the slot that is not kept.
func (s Store) Create(ctx context.Context, id int, from string, kept []string) (layout.Draft, error) {
	place, root, err := s.slots.Create(ctx, id, from, kept)
	if err != nil {
		return layout.Draft{}, err
	}
	return layout.Draft{
		Place: place, Root: root, RootArgs: s.slots.RootArgs(place),
		Commit: func(seal func() error) error { return s.slots.Commit(place, seal) },
	}, nil
}

// Remove wipes a slot.
func (s Store) Remove(ctx context.Context, place string) error { return s.slots.Remove(ctx, place) }

// Sweep has nothing to free, since Create formats the slot that it takes.
func (Store) Sweep(context.Context, []string) error { return nil }

// Close unmounts the slots.
func (s Store) Close() error { return s.slots.Close() }

// Space is that of two slots, each of that size.
func Space(slotSize int64) layout.Space { return space{slotSize} }

type space struct{ slotSize int64 }

func (space) Limits() layout.Limits { return layout.Limits{Filesystem: "ext4", Capacity: 2} }

func (s space) Fit(files footprint.Files, _ []string) error {
	return s.Full(footprint.FitSlot(s.slotSize, files))
}

func (s space) Full(why error) error { return layout.PartitionFull("slot", s.slotSize, why) }
