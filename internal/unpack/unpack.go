// Package unpack turns the layers of an image into one tree of files.
//
// It works in three steps. The layers stream in parallel, and each file's
// content is written once, into a private directory. Names are decided in
// memory, in layer order. When every layer has been verified, the files that
// survived move to their places. The disk therefore never sees a whiteout or a
// path through a link, and a layer that an earlier tree holds needs only its
// listing.
package unpack

import (
	"context"
	"errors"
	"io"

	"github.com/opencontainers/go-digest"
)

// Blob is the stored form of a layer. It must do its own retries: any error from it ends the extraction, and
// is returned unchanged. It may be opened again, but never while another reader of the same digest is open.
type Blob interface {
	Open(ctx context.Context, offset int64) (io.ReadCloser, error)
}

// Span is a range of a blob's bytes.
type Span struct{ Offset, Length int64 }

// RangeBlob is a Blob that can be read in parts.
type RangeBlob interface {
	Blob
	// OpenSpans gives the bytes of the spans, which ascend and do not
	// overlap, one after the other.
	OpenSpans(ctx context.Context, spans []Span) (io.ReadCloser, error)
}

// ErrNoRanges is a RangeBlob's answer when its source serves whole blobs only.
var ErrNoRanges = errors.New("the source does not serve ranges")

// Layer is a blob, and what the manifest and the config say of it.
type Layer struct {
	Digest, DiffID digest.Digest
	Size           int64
	Annotations    map[string]string
	Blob           Blob
	// Patch, if set, is read in place of Blob.
	Patch *Patch
	// Uncovered, if set, gives the files of the layer that its base has replaced or deleted.
	Uncovered *Patch
}

// Local is an earlier tree, and the index directory that was written with it.
// Either may be damaged or missing, which costs a download.
type Local struct{ Root, Index string }

// Options tune an extraction. Paths in the image are relative to its root,
// and no link in them is followed.
type Options struct {
	// Workers is the number of cores to use; 0 means all that the cgroup allows.
	Workers int
	// LowMemory trades speed for a smaller memory budget.
	LowMemory bool
	// Gentle flushes often, so that other programs' writes are not delayed.
	Gentle bool
	// Skip lists subtrees that are never taken from the image.
	Skip []string
	// Only, if set, lists the subtrees to write.
	Only []string
	// Index is a directory for the file index and the layers' listings. It is
	// created last, and may be inside the tree, under a path in Skip.
	Index string
	// Local lists trees to take layers and contents from, the likeliest first.
	Local []Local
	// Clone shares extents with Local where the filesystem can.
	Clone bool
	// Reconcile says that the directory starts as a writable snapshot of an
	// earlier tree. Files whose hash is right stay; all that the image does
	// not have is removed, the paths in Skip too.
	Reconcile bool
	// Intact, together with Reconcile, says that the earlier tree is the first of Local, and is exactly as its
	// index describes. Files that do not change are then not read.
	Intact bool
	// CheckLocal makes a Scan read the local files that an extraction would reuse, and fetch the damaged ones.
	CheckLocal bool
	// Portable refuses a tree that ext4 or btrfs could not hold.
	Portable bool
	// SystemRoot says that a machine will run on the tree. Whatever the image says, its top directory then
	// belongs to the calling user, everyone can read it, and nobody else can write to it.
	SystemRoot bool
	// Progress is called with how many bytes of a layer's blob are done. Calls do not overlap.
	Progress func(layer int, blobBytesDone int64)
}

// Result counts the bytes of file content, and the names.
type Result struct {
	// Reused came from Local and was not downloaded.
	Reused int64
	// Written was written, and not shared or left in place.
	Written int64
	// Unpacked is what the tree holds.
	Unpacked int64
	Entries  int
}
