package testmachine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// Store is a layout.Store in a directory, with two places like the layout "ab".
// It cannot make a tree read-only.
type Store string

const placeSize = 256 << 20

var places = []string{"a", "b"}

func (s Store) path(place string) string { return filepath.Join(string(s), place) }

// Limits implements layout.Space.
func (Store) Limits() layout.Limits { return layout.Limits{Filesystem: "tmpfs", Capacity: len(places)} }

// Fit implements layout.Space.
func (s Store) Fit(files footprint.Files, _ []string) error {
	return s.Full(footprint.FitSlot(placeSize, files))
}

// Full implements layout.Space.
func (Store) Full(why error) error { return fault.Failed.Wrap(reason.NoSpace, why) }

// Places implements layout.Store.
func (Store) Places() ([]string, error) { return slices.Clone(places), nil }

// Root implements layout.Store.
func (s Store) Root(place string) (string, error) {
	_, err := os.Stat(s.path(place))
	return s.path(place), err
}

// Create implements layout.Store.
func (s Store) Create(_ context.Context, _ int, _ string, kept []string) (layout.Draft, error) {
	free := slices.IndexFunc(places, func(place string) bool { return !slices.Contains(kept, place) })
	if free < 0 {
		return layout.Draft{}, errors.New("both places are in use")
	}
	draft := layout.Draft{Place: places[free], Root: s.path(places[free]), RootArgs: []string{"root=" + places[free]}}
	draft.Commit = func(seal func() error) error { return seal() }
	if err := os.RemoveAll(draft.Root); err != nil {
		return layout.Draft{}, err
	}
	return draft, os.MkdirAll(draft.Root, 0o755)
}

// Stamp implements layout.Store.
func (Store) Stamp(string) string { return "" }

// Remove implements layout.Store.
func (s Store) Remove(_ context.Context, place string) error { return os.RemoveAll(s.path(place)) }

// Sweep has nothing to free, since Create empties the place that it takes.
func (Store) Sweep(context.Context, []string) error { return nil }
