package partition

import (
	"context"
	"errors"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Slots is the A/B store. A place is the name of one of its two partitions.
type Slots struct {
	disk   *Disk
	mounts map[string]*Mount
}

// NewSlots opens the store. It mounts nothing until asked.
func NewSlots(disk *Disk) *Slots { return &Slots{disk: disk, mounts: map[string]*Mount{}} }

// Places lists where a deployment may be.
func (s *Slots) Places() ([]string, error) { return []string{string(RootA), string(RootB)}, nil }

// Room gives how many deployments fit, and the most bytes that one can have.
func (s *Slots) Room() (count int, size int64) {
	p, _ := s.disk.Find(RootA)
	return 2, p.Size
}

// Root gives a path to the place's tree, good until Remove or Close.
func (s *Slots) Root(place string) (string, error) { return s.mount(place, false) }

// RootArgs gives the kernel arguments that make the place the root filesystem.
func (s *Slots) RootArgs(place string) []string {
	p, _ := s.disk.Find(Name(place))
	return []string{"root=PARTUUID=" + p.UUID, "rootfstype=ext4"}
}

// Create makes an empty, writable tree in a place that is not among those kept.
func (s *Slots) Create(ctx context.Context, _ int, _ string, kept []string) (place, root string, err error) {
	places, _ := s.Places()
	free := slices.IndexFunc(places, func(p string) bool { return !slices.Contains(kept, p) })
	if free < 0 {
		return "", "", errors.New("both slots are in use")
	}
	place = places[free]
	if err := s.Remove(ctx, place); err != nil {
		return "", "", err
	}
	if err := s.disk.Format(ctx, Name(place)); err != nil {
		return "", "", err
	}
	root, err = s.mount(place, true)
	return place, root, err
}

// Commit makes the tree from Create durable and read-only. It calls seal, which
// marks the tree as complete, once all the rest is on the medium.
func (s *Slots) Commit(place string, seal func() error) error {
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
	return errors.Join(mount.Sync(), s.unmount(place), record.Sync(mount.device))
}

// Remove destroys what the place holds, committed or not.
func (s *Slots) Remove(_ context.Context, place string) error {
	if err := s.unmount(place); err != nil {
		return err
	}
	return s.disk.wipe(Name(place))
}

// Close unmounts the slots.
func (s *Slots) Close() error {
	return errors.Join(s.unmount(string(RootA)), s.unmount(string(RootB)))
}

func (s *Slots) mount(place string, writable bool) (string, error) {
	if s.mounts[place] == nil {
		mount, err := s.disk.Mount(Name(place), writable)
		if err != nil {
			return "", err
		}
		s.mounts[place] = mount
	}
	return s.mounts[place].Path(), nil
}

func (s *Slots) unmount(place string) error {
	mount := s.mounts[place]
	if mount == nil {
		return nil
	}
	delete(s.mounts, place)
	return mount.Close()
}
