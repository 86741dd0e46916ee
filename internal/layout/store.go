package layout

import (
	"context"
	"math"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// Store keeps the deployments' trees. A place is its name for where a tree is, such as "root-a".
type Store interface {
	// Places lists where a deployment, or the remains of one, may be.
	Places() ([]string, error)
	// Root gives a path to the place's tree. It is valid until Remove, or until the layout is closed.
	Root(place string) (string, error)
	// Stamp changes whenever a committed tree may have changed. It is "" if the store cannot tell.
	Stamp(place string) string

	// Create starts the tree of deployment id, in a place that is not among those
	// kept. The tree may start as a copy of the place from, if that is not "".
	Create(ctx context.Context, id int, from string, kept []string) (Draft, error)
	// Remove destroys what the place holds, committed or not.
	Remove(ctx context.Context, place string) error
	// Sweep frees the space that killed runs left outside the places kept.
	Sweep(ctx context.Context, kept []string) error
}

// Draft is a tree that is being written.
type Draft struct {
	Place, Root string
	// RootArgs are the kernel arguments that make the place the root filesystem.
	RootArgs []string
	// Clones is set if files can share their extents with those of other trees. Root may
	// then hold files already.
	Clones bool
	// Pool is the id of the pool that holds Root, if one does.
	Pool *btrfs.ID
	// Commit makes the tree durable and read-only. It calls seal, which marks the tree as
	// complete, at a moment when a power cut cannot leave a sealed tree incomplete.
	Commit func(seal func() error) error
}

// Space says what fits into a store. It can be asked before the store is made.
type Space interface {
	Limits() Limits
	// Fit fails with Full's error unless the files fit beside the places that stay.
	Fit(files footprint.Files, staying []string) error
	// Full says that an image does not fit, and what to do. It gives nil for nil.
	Full(why error) error
}

// Unlimited is the Capacity of a store that only its size limits.
const Unlimited = math.MaxInt

// Limits are the fixed properties of a store.
type Limits struct {
	// Filesystem is what the kernel needs a driver for.
	Filesystem string
	// Capacity is how many deployments the store holds at once.
	Capacity int
	// SharesSpace is true if the node's own data is on the same filesystem. An image is then
	// measured before it is written, so that it never fills that filesystem.
	SharesSpace bool
}

// Keep is how many good deployments stay after an upgrade. A store with a fixed number of
// places ignores the configured number, since an empty place would be of no use.
func (l Limits) Keep(configured int) int {
	if l.Capacity == Unlimited {
		return configured
	}
	return l.Capacity
}

// PartitionFull is Space.Full for a slot or a pool of that size.
func PartitionFull(where string, size int64, why error) error {
	if why == nil {
		return nil
	}
	return fault.Failed.Errorf(reason.NoSpace, "the image does not fit the %s of %s: %w; shrink the image, or install with a larger --slot-size", where, text.Bytes(size), why)
}
