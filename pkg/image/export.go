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

// Export writes an OCI archive of this platform's image, with its index and all
// the signatures on either, so that it verifies with no network. The file
// appears whole and synced, or not at all. A link is written through, and a pipe
// or standard output gets a stream. Of the options it uses LowMemory, Spool and
// Progress.
func (i *Image) Export(ctx context.Context, file string, o ExtractOptions) error {
	out, err := imagefile.NewOutput(file)
	if err != nil {
		return err
	}
	if out.Stream {
		o.Spool = "" // a damaged one would make the archive start again
	}
	signatures, err := i.signatures.Attachments(ctx)
	if err != nil {
		return fmt.Errorf("fetching the signatures: %w", err)
	}
	return i.withLayers(ctx, o, func(layers []unpack.Layer) error {
		return out.Write(func(w io.Writer) error {
			return i.writeArchive(ctx, imagefile.NewWriter(w), signatures, layers, o.progress(layers))
		})
	})
}

func (i *Image) writeArchive(ctx context.Context, w *imagefile.Writer, signatures []trust.Attachment, layers []unpack.Layer, progress func(int, int64)) error {
	if progress == nil {
		progress = func(int, int64) {}
	}
	origin := ""
	if i.origin != nil {
		origin = i.origin.String()
	}
	w.List(i.chain[0].Descriptor(), i.info.Tag, origin)
	for _, doc := range i.chain {
		if err := w.Bytes(doc.Digest, doc.Raw); err != nil {
			return err
		}
	}
	m := i.chain.Manifest()
	if err := w.Bytes(m.Config.Digest, i.rawConfig); err != nil {
		return err
	}
	for _, a := range signatures {
		if err := i.writeAttachment(ctx, w, a); err != nil {
			return err
		}
	}
	for n, layer := range layers {
		if err := writeLayer(ctx, w, layer, func(done int64) { progress(n, done) }); err != nil {
			return err
		}
	}
	return w.Close()
}

func (i *Image) writeAttachment(ctx context.Context, w *imagefile.Writer, a trust.Attachment) error {
	w.List(a.Manifest.Descriptor(), a.Tag, "")
	for _, blob := range a.Manifest.Blobs() {
		data, ok := a.Blobs[blob.Digest]
		if !ok {
			// Verifying needs no more, but other programs want whole manifests.
			var err error
			if data, err = oci.ReadBlob(ctx, i.source, blob, "signature", oci.MaxConfigSize); errors.Is(err, oci.ErrNotFound) || errors.Is(err, fault.Refused) {
				continue
			} else if err != nil {
				return err
			}
		}
		if err := w.Bytes(blob.Digest, data); err != nil {
			return err
		}
	}
	return w.Bytes(a.Manifest.Digest, a.Manifest.Raw)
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
