// Package ab is the store of the layout "ab": two ext4 partitions, with one deployment each.
package ab

import (
	"context"
	"errors"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Store implements layout.Store. A place is the name of one of the two partitions.
type Store struct {
	disk   *partition.Disk
	mounts map[string]*partition.Mount
}

var slots = []string{string(partition.RootA), string(partition.RootB)}

// Open mounts nothing until it is asked for a tree.
func Open(disk *partition.Disk) *Store {
	return &Store{disk: disk, mounts: map[string]*partition.Mount{}}
}

// Places gives both slots.
func (*Store) Places() ([]string, error) { return slices.Clone(slots), nil }

// Root mounts a slot.
func (s *Store) Root(place string) (string, error) { return s.mount(place, false) }

// Stamp is "", since ext4 does not tell whether a tree has changed.
func (*Store) Stamp(string) string { return "" }

// Create formats the slot that is not kept.
func (s *Store) Create(ctx context.Context, _ int, _ string, kept []string) (layout.Draft, error) {
	free := slices.IndexFunc(slots, func(slot string) bool { return !slices.Contains(kept, slot) })
	if free < 0 {
		return layout.Draft{}, errors.New("both slots are in use")
	}
	place := slots[free]
	if err := s.Remove(ctx, place); err != nil {
		return layout.Draft{}, err
	}
	if err := s.disk.Format(ctx, partition.Name(place)); err != nil {
		return layout.Draft{}, err
	}
	root, err := s.mount(place, true)
	if err != nil {
		return layout.Draft{}, err
	}
	slot, _ := s.disk.Find(partition.Name(place))
	return layout.Draft{
		Place: place, Root: root, RootArgs: []string{"root=PARTUUID=" + slot.UUID, "rootfstype=ext4"},
		Commit: func(seal func() error) error { return s.commit(place, seal) },
	}, nil
}

// commit calls seal only once the rest of the tree is on the disk.
func (s *Store) commit(place string, seal func() error) error {
	mount := s.mounts[place]
	if mount == nil {
		return errors.New("nothing is being written to " + place)
	}
	if err := mount.Sync(); err != nil {
		return err
	}
	if err := seal(); err != nil {
		return err
	}
	// Unmounting writes the superblock once more, so flush the device again.
	return errors.Join(mount.Sync(), s.unmount(place), record.Sync(mount.Device()))
}

// Remove wipes a slot.
func (s *Store) Remove(_ context.Context, place string) error {
	if err := s.unmount(place); err != nil {
		return err
	}
	return s.disk.Wipe(partition.Name(place))
}

// Sweep has nothing to free, since Create formats the slot that it takes.
func (*Store) Sweep(context.Context, []string) error { return nil }

// Close unmounts the slots.
func (s *Store) Close() error { return errors.Join(s.unmount(slots[0]), s.unmount(slots[1])) }

func (s *Store) mount(place string, writable bool) (string, error) {
	if s.mounts[place] == nil {
		mount, err := s.disk.Mount(partition.Name(place), writable)
		if err != nil {
			return "", err
		}
		s.mounts[place] = mount
	}
	return s.mounts[place].Path(), nil
}

func (s *Store) unmount(place string) error {
	mount := s.mounts[place]
	if mount == nil {
		return nil
	}
	delete(s.mounts, place)
	return mount.Close()
}

// Space is that of two slots, each of that size.
func Space(slotSize int64) layout.Space { return space{slotSize} }

type space struct{ slotSize int64 }

func (space) Limits() layout.Limits { return layout.Limits{Filesystem: "ext4", Capacity: 2} }

func (s space) Fit(files footprint.Files, _ []string) error {
	return s.Full(footprint.FitSlot(s.slotSize, files))
}

func (s space) Full(why error) error { return layout.PartitionFull("slot", s.slotSize, why) }
