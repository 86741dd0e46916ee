package spool

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/unpack"
)

// rangesMark separates a blob's digest from the hash of the ranges that a file holds.
const rangesMark = "+"

// RangesKey identifies some spans of a blob, as a digest identifies the whole blob.
func RangesKey(d digest.Digest, spans []unpack.Span) digest.Digest {
	return d + rangesMark + digest.Digest(digest.FromString(fmt.Sprint(spans)).Encoded())
}

// ReadRanges gives the source's spans of a blob, and keeps them end to end in a
// file of their own, for whoever asks for the same spans again.
func (s *Spool) ReadRanges(ctx context.Context, d digest.Digest, spans []unpack.Span, source unpack.RangeBlob) (io.ReadCloser, error) {
	if s == nil || len(spans) == 0 {
		return source.OpenSpans(ctx, spans)
	}
	var size int64
	for _, span := range spans {
		size += span.Length
	}
	open := func(ctx context.Context, offset int64) (io.ReadCloser, error) {
		return source.OpenSpans(ctx, skip(spans, offset))
	}
	body, err := s.Read(ctx, RangesKey(d, spans), 0, size, open)
	// A source that serves no ranges must say so now, and not at the first read.
	if r, ok := body.(*reader); ok && r.have == 0 {
		if r.source, err = open(ctx, 0); err != nil {
			_ = r.file.Close()
			return nil, err
		}
	}
	return body, err
}

// skip leaves out the first n bytes of the spans, which hold more than that.
func skip(spans []unpack.Span, n int64) []unpack.Span {
	for ; len(spans) > 1 && n >= spans[0].Length; spans = spans[1:] {
		n -= spans[0].Length
	}
	spans = slices.Clone(spans)
	spans[0] = unpack.Span{Offset: spans[0].Offset + n, Length: spans[0].Length - n}
	return spans
}
