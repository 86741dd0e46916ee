package image

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/trust"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// Export writes an OCI archive of this platform's image. The archive includes the index and the signatures of
// both, so it can be verified without a network. The file appears complete and synced, or not at all. A symbolic
// link is followed, and a pipe or standard output gets a stream. Of the options it uses LowMemory, Spool and
// Progress.
func (i *Image) Export(ctx context.Context, file string, o ExtractOptions) error {
	out, err := imagefile.NewOutput(file)
	if err != nil {
		return err
	}
	if out.Stream {
		o.Spool = "" // a damaged one would make the archive start again
	}
	listed, err := i.listed(ctx)
	if err != nil {
		return err
	}
	return i.withLayers(ctx, o, func(layers []unpack.Layer) error {
		return out.Write(func(to io.Writer) error {
			w := imagefile.NewWriter(to)
			for _, l := range listed {
				w.List(l.entry)
			}
			return writeArchive(ctx, w, listed, layers, o.progress(layers))
		})
	})
}

// listing is an entry of an archive's index, with the small blobs that it refers to. The first is its own
// manifest.
type listing struct {
	entry v1.Descriptor
	blobs []smallBlob
}

type smallBlob struct {
	v1.Descriptor
	data []byte
}

// listed gives the image and then its signatures.
func (i *Image) listed(ctx context.Context) ([]listing, error) {
	origin := ""
	if i.origin != nil {
		origin = i.origin.String()
	}
	image := listing{entry: imagefile.Entry(i.chain[0].Descriptor(), i.info.Tag, origin)}
	for _, doc := range i.chain {
		image.blobs = append(image.blobs, smallBlob{doc.Descriptor(), doc.Raw})
	}
	image.blobs = append(image.blobs, smallBlob{*i.chain.Manifest().Config, i.rawConfig})
	signatures, err := i.signatures.Attachments(ctx)
	listed := []listing{image}
	for n := 0; n < len(signatures) && err == nil; n++ {
		var l listing
		l, err = i.listAttachment(ctx, signatures[n])
		listed = append(listed, l)
	}
	if err != nil {
		return nil, fmt.Errorf("fetching the signatures: %w", err)
	}
	return listed, nil
}

func (i *Image) listAttachment(ctx context.Context, a trust.Attachment) (l listing, err error) {
	l = listing{imagefile.Entry(a.Manifest.Descriptor(), a.Tag, ""), []smallBlob{{a.Manifest.Descriptor(), a.Manifest.Raw}}}
	for _, blob := range a.Manifest.Blobs() {
		data, ok := a.Blobs[blob.Digest]
		if !ok {
			// Verification does not need this blob, but other programs expect every blob that a manifest names.
			if data, err = oci.ReadBlob(ctx, i.source, blob, "signature", oci.MaxConfigSize); errors.Is(err, oci.ErrNotFound) || errors.Is(err, fault.Refused) {
				continue
			} else if err != nil {
				return l, err
			}
		}
		l.blobs = append(l.blobs, smallBlob{blob, data})
	}
	return l, nil
}

// writeArchive writes the blobs, and closes the archive.
func writeArchive(ctx context.Context, w *imagefile.Writer, listed []listing, layers []unpack.Layer, progress func(int, int64)) error {
	if progress == nil {
		progress = func(int, int64) {}
	}
	for _, l := range listed {
		for _, blob := range l.blobs {
			if err := w.Bytes(blob.Digest, blob.data); err != nil {
				return err
			}
		}
	}
	for n, layer := range layers {
		if err := writeLayer(ctx, w, layer, func(done int64) { progress(n, done) }); err != nil {
			return err
		}
	}
	return w.Close()
}

func writeLayer(ctx context.Context, w *imagefile.Writer, layer unpack.Layer, progress func(done int64)) error {
	r, err := layer.Blob.Open(ctx, 0)
	if err != nil {
		return err
	}
	defer r.Close()
	var done int64
	err = w.Blob(v1.Descriptor{Digest: layer.Digest, Size: layer.Size}, oci.ReaderFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		done += int64(n)
		progress(done)
		return n, err
	}))
	if err == nil {
		progress(layer.Size) // a repeated layer is not read
	}
	return err
}
