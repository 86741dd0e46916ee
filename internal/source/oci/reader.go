package oci

import (
	"io"

	"github.com/osupgrade/osupgrade/internal/unpack"
)

// ReaderFunc makes a function an io.Reader.
type ReaderFunc func([]byte) (int, error)

func (f ReaderFunc) Read(p []byte) (int, error) { return f(p) }

// ReadCloser reads from one thing and closes another.
type ReadCloser struct {
	io.Reader
	io.Closer
}

// Sections reads the spans of a blob one after another.
func Sections(blob io.ReaderAt, spans []unpack.Span) io.Reader {
	parts := make([]io.Reader, len(spans))
	for i, s := range spans {
		parts[i] = io.NewSectionReader(blob, s.Offset, s.Length)
	}
	return io.MultiReader(parts...)
}
