// Package imagefile reads images from OCI layouts, OCI archives and Docker archives, in place,
// and writes OCI archives.
//
// The image libraries do not fit. containers/image unpacks a whole OCI archive into a temporary directory, and
// go-containerregistry reads only directories. Its tarball package gives a Docker archive another digest than
// the one that nodes have on record, and does not limit the size of the JSON that it reads.
package imagefile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/delta"
	"github.com/osupgrade/osupgrade/internal/source/oci"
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
	archive *archive // nil for a directory
	entries []v1.Descriptor
	made    []byte       // the manifest made for a Docker archive, which has none
	delta   *delta.Delta // set if the file holds a delta in place of the layers
	fetched atomic.Int64
}

// Transports are the prefixes that name an image in a file.
var Transports = []string{"oci", "oci-archive", "docker-archive"}

// Open opens a layout or an archive, by one of the Transports.
func Open(ctx context.Context, transport, name string, c Choice) (*File, error) {
	f := &File{name: name}
	if transport == "oci" {
		return f, f.readLayout(ctx, c)
	}
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Failed.Wrap(reason.NotFound, err)
	}
	if err != nil {
		return nil, err
	}
	f.archive = &archive{file, map[string]location{}}
	switch err = f.archive.load(ctx); {
	case err != nil:
	case transport == "docker-archive":
		err = f.readDocker(ctx, c)
	case f.archive.members["/manifest.json"].size > 0 && f.archive.members["/"+v1.ImageIndexFile].size == 0:
		err = fault.Usage.Errorf(reason.BadName, "%s is a Docker archive: name it as docker-archive:%[1]s", name)
	default:
		err = f.readLayout(ctx, c)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) String() string { return f.name }

// Fetched counts the bytes of blobs that were read.
func (f *File) Fetched() int64 { return f.fetched.Load() }

// Blame returns err unchanged: unlike a download, a damaged file is still damaged at the next attempt.
func (f *File) Blame(err error) error { return err }

// Close closes the file.
func (f *File) Close() error {
	if f.archive == nil {
		return nil
	}
	return f.archive.Close()
}

// member is one file of the directory or the archive.
type member struct {
	*io.SectionReader
	io.Closer
}

func (f *File) open(name string) (member, error) {
	if f.archive != nil {
		return f.archive.open(name)
	}
	// Opening a FIFO would wait for a writer.
	file, err := os.OpenFile(filepath.Join(f.name, name), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return member{}, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return member{}, errors.Join(cmp.Or(err, fmt.Errorf("%s is not a regular file", file.Name())), file.Close())
	}
	return member{io.NewSectionReader(file, 0, info.Size()), file}, nil
}

// readDocument checks the document against ref, if that is a digest.
func (f *File) readDocument(name, ref string) ([]byte, error) {
	m, err := f.open(name)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	return oci.ReadManifest(m, ref)
}

func blobPath(d digest.Digest) string {
	return path.Join(v1.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

// explainMissing turns a missing blob into a refusal of the file.
func (f *File) explainMissing(d digest.Digest, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fault.Refused.Errorf(reason.BadArchive, "%s is incomplete: %s was %w in it; copy or export it again", f.name, d, oci.ErrNotFound)
	}
	return err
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
	data, err := f.readDocument(blobPath(digest.Digest(ref)), ref)
	return data, f.explainMissing(digest.Digest(ref), err)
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

// subjectOf returns the digest that an entry refers to, or "". It skips an entry that is absent or damaged. It
// fails on an I/O error, since that entry may be the signature.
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
	m, err := b.file.open(blobPath(b.desc.Digest))
	// The delta does not apply to this node. That is not the image's fault.
	if errors.Is(err, fs.ErrNotExist) && b.file.delta != nil {
		return nil, fault.Failed.Errorf(reason.NeedsWholeImage, "%s is a delta from the image %.80q, which is not here or is damaged: "+
			"upgrade a node that has it, or export the whole image", b.file.name, b.file.delta.Source())
	}
	if err != nil {
		return nil, b.file.explainMissing(b.desc.Digest, err)
	}
	if m.Size() != b.desc.Size {
		return nil, errors.Join(oci.WrongSize(b.desc, m.Size()), m.Close())
	}
	r := cancellable(ctx, oci.Sections(m, spans))
	return oci.ReadCloser{Closer: m, Reader: oci.ReaderFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		b.file.fetched.Add(int64(n))
		return n, err
	})}, nil
}
