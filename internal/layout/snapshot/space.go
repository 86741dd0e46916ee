package snapshot

import (
	"fmt"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

type space struct {
	size int64
	// store is nil for a pool that is yet to be made, in which nothing can stay.
	store *Store
}

// PlannedSpace is that of an empty pool of that size.
func PlannedSpace(size int64) layout.Space { return space{size: size} }

// Space is that of this pool.
func (s *Store) Space() layout.Space {
	p, _ := s.disk.Find(partition.Pool)
	return space{p.Size, s}
}

func (space) Limits() layout.Limits {
	return layout.Limits{Filesystem: "btrfs", Capacity: layout.Unlimited}
}

func (s space) Full(why error) error { return layout.PartitionFull("pool", s.size, why) }

func (s space) Fit(files footprint.Files, staying []string) error {
	var trees []footprint.Files
	for _, place := range staying {
		root, err := s.store.Root(place)
		if err != nil {
			return err
		}
		tree, err := deployment.Files(root)
		if err != nil {
			return fmt.Errorf("measure %s: %w", place, err)
		}
		trees = append(trees, tree)
	}
	return s.Full(footprint.FitPool(s.size, append(trees, files)...))
}
