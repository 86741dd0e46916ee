package fileindex

import (
	"context"
	"errors"
)

// Kind says how a path differs from the index.
type Kind string

// The kinds of difference.
const (
	Changed Kind = "changed"
	Missing Kind = "missing"
	Extra   Kind = "extra"
)

// Difference is one path at which a tree departs from its index.
type Difference struct {
	Path   string `json:"path"`
	Kind   Kind   `json:"kind"`
	Detail string `json:"detail,omitempty"`
}

// Verify compares a tree with its index.
func Verify(ctx context.Context, indexDir, root string, ignore ...string) ([]Difference, error) {
	return nil, errors.ErrUnsupported
}

// Amend reads paths again.
func Amend(indexDir, root string, paths ...string) error { return errors.ErrUnsupported }
