package store

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// slots is the layout "ab": two ext4 partitions, with one deployment each.
type slots struct {
	*partition.Slots
	size int64
}

func (slots) Filesystem() string { return "ext4" }
func (slots) Capacity() int      { return 2 }
func (slots) SharesSpace() bool  { return false }

// Keep never takes the rollback target, since its slot would serve nothing else.
func (slots) Keep(int) int { return 2 }

func (s slots) Fit(files footprint.Files, _ []string) error {
	return s.Full(footprint.FitSlot(s.size, files))
}
func (s slots) Full(why error) error { return full("slot", s.size, why) }

func (s slots) Create(ctx context.Context, id int, from string, kept []string) (Draft, error) {
	place, root, err := s.Slots.Create(ctx, id, from, kept)
	return Draft{Place: place, Root: root}, err
}

// Sweep has nothing to free, since Create formats the slot that it takes.
func (slots) Sweep(context.Context, []string) error { return nil }

func (slots) Stamp(string) string { return "" }

func (slots) Mend() ([]string, error) { return nil, nil }
func (slots) Findings() []api.Finding { return nil }
