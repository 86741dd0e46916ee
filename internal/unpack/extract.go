package unpack

import (
	"context"
	"errors"
	"io/fs"
)

// Extract writes the tree of the layers into dir.
func Extract(ctx context.Context, dir string, layers []Layer, o Options) (Result, error) {
	return Result{}, errors.ErrUnsupported
}

// Scan reads the layers through and writes nothing.
func Scan(ctx context.Context, layers []Layer, o Options, head func(path string, size int64) int) (fs.FS, error) {
	return nil, errors.ErrUnsupported
}

// Missing lists the layers that will have to be fetched.
func Missing(layers []Layer, local []Local) []int { return nil }
