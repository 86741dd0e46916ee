package imagefile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/oci"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// File is an oci.Source, opened at one of its images.
type File struct {
	// Digest is the chosen image's manifest or index, and Tag its name here, if any.
	Digest digest.Digest
	Tag    string
	// Origin is the name in a registry that the file claims for it, if any.
	Origin string

	name    string
	store   store
	entries []v1.Descriptor
	// A Docker archive has no manifest, and names of its own for blobs.
	made  []byte
	paths map[digest.Digest]string

	fetched atomic.Int64
}

func (f *File) String() string { return f.name }

// Fetched counts the bytes of blobs that were read.
func (f *File) Fetched() int64 { return f.fetched.Load() }

// Blame changes nothing: a damaged file stays damaged.
func (f *File) Blame(err error) error { return err }

// Close closes the file.
func (f *File) Close() error { return f.store.Close() }

func blobPath(d digest.Digest) string {
	return path.Join(v1.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

func (f *File) open(d digest.Digest) (*member, error) {
	name, ok := f.paths[d]
	if !ok {
		name = blobPath(d)
	}
	m, err := f.store.open(name)
	if errors.Is(err, oci.ErrNotFound) {
		return nil, fault.Refused.Errorf("bad-archive", "%s is incomplete: %s was %w in it; copy or export it again", f.name, d, err)
	}
	return m, err
}

// Manifest takes a tag or a digest.
func (f *File) Manifest(ctx context.Context, ref string) ([]byte, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if f.made != nil && ref == f.Digest.String() {
		return f.made, nil
	}
	if !oci.IsDigest(ref) {
		entry, ok := f.tagged(ref)
		if !ok {
			return nil, fmt.Errorf("%s in %s: %w", ref, f.name, oci.ErrNotFound)
		}
		ref = entry.Digest.String()
	}
	m, err := f.open(digest.Digest(ref))
	if err != nil {
		return nil, err
	}
	defer m.Close()
	return oci.ReadManifest(m, ref)
}

// Referrers looks through the layout's index.
func (f *File) Referrers(ctx context.Context, subject digest.Digest) ([]v1.Descriptor, error) {
	var found []v1.Descriptor
	for _, entry := range f.entries {
		of, err := f.subjectOf(ctx, entry)
		if err != nil {
			return nil, err
		}
		if of == subject {
			found = append(found, entry)
		}
	}
	return found, nil
}

// subjectOf passes over an entry that is absent or damaged, but not one that
// cannot be read: that may be the signature.
func (f *File) subjectOf(ctx context.Context, entry v1.Descriptor) (digest.Digest, error) {
	doc, err := oci.Fetch(ctx, f, entry.Digest.String())
	switch {
	case errors.Is(err, fault.Refused):
		return "", nil
	case err != nil || doc.Subject == nil:
		return "", err
	}
	return doc.Subject.Digest, nil
}

// Blob reads in place.
func (f *File) Blob(desc v1.Descriptor) unpack.RangeBlob { return blob{f, desc} }

type blob struct {
	file *File
	desc v1.Descriptor
}

func (b blob) Open(ctx context.Context, offset int64) (io.ReadCloser, error) {
	return b.OpenSpans(ctx, []unpack.Span{{Offset: offset, Length: b.desc.Size - offset}})
}

func (b blob) OpenSpans(ctx context.Context, spans []unpack.Span) (io.ReadCloser, error) {
	m, err := b.file.open(b.desc.Digest)
	if err != nil {
		return nil, err
	}
	if m.Size() != b.desc.Size {
		return nil, errors.Join(oci.WrongSize(b.desc, m.Size()), m.Close())
	}
	parts := make([]io.Reader, len(spans))
	for i, s := range spans {
		parts[i] = io.NewSectionReader(m, s.Offset, s.Length)
	}
	return &counted{cancellable{ctx, io.MultiReader(parts...)}, m, &b.file.fetched}, nil
}

type counted struct {
	r io.Reader
	io.Closer
	total *atomic.Int64
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.total.Add(int64(n))
	return n, err
}
