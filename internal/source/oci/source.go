// Package oci reads and checks the documents of an image, wherever it is kept.
package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// Source is a repository of a registry, or a file that holds images.
type Source interface {
	// Manifest takes a tag or a digest. What it returns for a digest has that digest.
	Manifest(ctx context.Context, ref string) ([]byte, error)
	// Referrers lists the manifests that name subject as theirs. It is empty
	// where the source keeps no such list.
	Referrers(ctx context.Context, subject digest.Digest) ([]v1.Descriptor, error)
	// Blob returns a blob's bytes, unverified.
	Blob(v1.Descriptor) unpack.RangeBlob
	// Blame turns a refusal for unpack.ErrWrongBytes into "try later", if the bytes may have been damaged in
	// transit. It returns other errors unchanged.
	Blame(error) error
	// Fetched counts the bytes of blobs that were read so far.
	Fetched() int64
	// String says where the source is, for messages.
	String() string
	io.Closer
}

// ErrNotFound means that the source answered, and has no such object.
var ErrNotFound = errors.New("not found")

// ErrDamagedDownload is wrapped by the errors that Blame has changed.
var ErrDamagedDownload = errors.New("a download arrived damaged")

// The limits on an image's documents.
const (
	MaxManifestSize = 4 << 20
	MaxConfigSize   = 8 << 20
	MaxLayers       = 1024
	MaxIndexEntries = 16384
	maxIndexDepth   = 4
)

// IsDigest tells a digest from a tag. The tags of a layout may have colons too.
func IsDigest(ref string) bool { return digest.Digest(ref).Validate() == nil }

// ReadManifest reads what a source has for ref, and checks it if ref is a digest.
func ReadManifest(r io.Reader, ref string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxManifestSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxManifestSize {
		return nil, fault.Refused.Errorf(reason.Limit, "the manifest is past the limit on manifest size, %s", text.Bytes(MaxManifestSize))
	}
	if IsDigest(ref) {
		return data, checkDigest("manifest", digest.Digest(ref), data)
	}
	return data, nil
}

// ReadBlob fetches and verifies a blob that is small enough to hold in memory.
func ReadBlob(ctx context.Context, src Source, desc v1.Descriptor, what string, limit int64) ([]byte, error) {
	if desc.Size > limit {
		return nil, fault.Refused.Errorf(reason.Limit, "the %s has %s, past the limit on %[1]s size, %[3]s", what, text.Bytes(desc.Size), text.Bytes(limit))
	}
	r, err := src.Blob(desc).Open(ctx, 0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, desc.Size))
	if err != nil {
		return nil, err
	}
	return data, src.Blame(checkDigest(what, desc.Digest, data))
}

func checkDigest(what string, want digest.Digest, data []byte) error {
	if got := want.Algorithm().FromBytes(data); got != want {
		return WrongBytes(what, want, "its digest is "+got.String())
	}
	return nil
}

// WrongSize is the error for a blob whose size is not what its manifest says.
func WrongSize(desc v1.Descriptor, size int64) error {
	return WrongBytes("blob", desc.Digest, fmt.Sprintf("it has %d bytes and its manifest says %d", size, desc.Size))
}

// WrongBytes is the error for content that is not what its digest names.
func WrongBytes(what string, d digest.Digest, how string) error {
	return fault.Refused.Errorf(reason.BadDigest, "%s %s: %w: %s; push or copy the image again", what, d, unpack.ErrWrongBytes, how)
}

// ReferrersTag is where a registry without the referrers API lists the
// referrers of a manifest. With ".sig" it is cosign's older signature.
func ReferrersTag(subject digest.Digest) string {
	return strings.Replace(subject.String(), ":", "-", 1)
}
