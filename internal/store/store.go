// Package store is the seam between the flow and where deployments live.
package store

import (
	"context"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/pkg/snapshot"
)

// Store keeps the deployments' trees. A place is its name for where one is.
type Store interface {
	Space
	// Capacity is how many deployments it holds at once.
	Capacity() int
	// SharesSpace is true if the node's own data is on the same filesystem. An image is then
	// measured first, so that no write is what finds it full.
	SharesSpace() bool
	// Keep is how many good ones stay after an upgrade, given the configured number.
	Keep(configured int) int

	// Places lists where a deployment, or the remains of one, may be.
	Places() ([]string, error)
	// Root gives a path to the place's tree, good until Remove or Close.
	Root(place string) (string, error)
	// RootArgs gives the kernel arguments that make the place the root filesystem.
	RootArgs(place string) []string

	// Create starts the tree of deployment id in a place that is not among those
	// kept. It may start as a copy of the place from, if that is not "".
	Create(ctx context.Context, id int, from string, kept []string) (Draft, error)
	// Commit makes the draft durable and read-only. It calls seal, which marks the
	// tree as complete, at a moment when a power cut cannot leave it half so.
	Commit(place string, seal func() error) error
	// Stamp changes whenever a committed tree may have. It is "" if the store cannot tell.
	Stamp(place string) string
	// Remove destroys what the place holds, committed or not.
	Remove(ctx context.Context, place string) error
	// Sweep frees the space that killed runs left outside the places kept.
	Sweep(ctx context.Context, kept []string) error

	// Mend undoes damage that keeps the store from being mounted, and says what it did.
	Mend() ([]string, error)
	// Findings are the store's own checks for doctor.
	Findings() []api.Finding
	Close() error
}

// Space is what can be asked of a store before it is made.
type Space interface {
	// Filesystem is what the kernel needs a driver for.
	Filesystem() string
	// Fit fails with Full's error unless the files fit beside the places that stay.
	Fit(files footprint.Files, staying []string) error
	// Full says that an image does not fit, and what to do.
	Full(why error) error
}

// Draft is a tree that is being written.
type Draft struct {
	Place, Root string
	// Clones is set if files can share their extents with other trees'. Root may
	// then hold files already.
	Clones bool
	// Pool is the id of the pool that holds Root, if one does.
	Pool *btrfs.ID
}

// Open opens the store that a disk has. It mounts nothing until asked.
func Open(disk *partition.Disk, writable bool) Store {
	if p, ok := disk.Find(partition.Pool); ok {
		return pool{snapshot.NewPool(disk, writable), disk, p.Size}
	}
	p, _ := disk.Find(partition.RootA)
	return slots{partition.NewSlots(disk), p.Size}
}

// Planned is the store that a layout would have, in a partition of that size.
func Planned(layout api.Layout, size int64) Space {
	if layout == api.Snapshots {
		return pool{size: size}
	}
	return slots{size: size}
}

// LayoutOf tells the layout from a place, which takes no right to read the disk.
func LayoutOf(place string) api.Layout {
	switch {
	case place == OldPlace, strings.HasPrefix(place, Trees):
		return api.Directory
	case strings.Contains(place, "/"):
		return api.Snapshots
	}
	return api.AB
}

func full(where string, size int64, why error) error {
	if why == nil {
		return nil
	}
	return fault.Failed.Errorf(reason.NoSpace, "the image does not fit the %s of %s: %w; shrink the image, or install with a larger --slot-size", where, text.Bytes(size), why)
}
