package testmachine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Store is a store.Store in a directory, with two places like the layout "ab".
// It cannot make a tree read-only.
type Store string

const placeSize = 256 << 20

var places = []string{"a", "b"}

func (s Store) path(place string) string { return filepath.Join(string(s), place) }

// Filesystem implements store.Space.
func (Store) Filesystem() string { return "tmpfs" }

// Fit implements store.Space.
func (s Store) Fit(files footprint.Files, _ []string) error {
	return s.Full(footprint.FitSlot(placeSize, files))
}

// Full implements store.Space.
func (Store) Full(why error) error { return fault.Failed.Wrap(reason.NoSpace, why) }

// Capacity implements store.Store.
func (Store) Capacity() int { return len(places) }

// SharesSpace implements store.Store.
func (Store) SharesSpace() bool { return false }

// Keep implements store.Store.
func (Store) Keep(int) int { return len(places) }

// Places implements store.Store.
func (Store) Places() ([]string, error) { return slices.Clone(places), nil }

// Root implements store.Store.
func (s Store) Root(place string) (string, error) {
	_, err := os.Stat(s.path(place))
	return s.path(place), err
}

// RootArgs implements store.Store.
func (Store) RootArgs(place string) []string { return []string{"root=" + place} }

// Create implements store.Store.
func (s Store) Create(_ context.Context, _ int, _ string, kept []string) (store.Draft, error) {
	free := slices.IndexFunc(places, func(place string) bool { return !slices.Contains(kept, place) })
	if free < 0 {
		return store.Draft{}, errors.New("both places are in use")
	}
	draft := store.Draft{Place: places[free], Root: s.path(places[free])}
	if err := os.RemoveAll(draft.Root); err != nil {
		return store.Draft{}, err
	}
	return draft, os.MkdirAll(draft.Root, 0o755)
}

// Commit implements store.Store.
func (Store) Commit(_ string, seal func() error) error { return seal() }

// Stamp implements store.Store.
func (Store) Stamp(string) string { return "" }

// Remove implements store.Store.
func (s Store) Remove(_ context.Context, place string) error { return os.RemoveAll(s.path(place)) }

// Sweep has nothing to free, since Create empties the place that it takes.
func (Store) Sweep(context.Context, []string) error { return nil }

// Mend implements store.Store.
func (Store) Mend() ([]string, error) { return nil, nil }

// Findings implements store.Store.
func (Store) Findings() []api.Finding { return nil }

// Close implements store.Store.
func (Store) Close() error { return nil }
