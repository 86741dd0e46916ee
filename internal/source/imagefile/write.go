package imagefile

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// Writer writes an OCI archive. The same calls give the same bytes.
type Writer struct {
	tar     *tar.Writer
	written map[digest.Digest]bool
	entries []v1.Descriptor
}

// NewWriter starts an archive.
func NewWriter(w io.Writer) *Writer {
	return &Writer{tar: tar.NewWriter(w), written: map[digest.Digest]bool{}}
}

// Blob copies and verifies a blob, unless the archive has it.
func (w *Writer) Blob(desc v1.Descriptor, r io.Reader) error {
	if w.written[desc.Digest] {
		return nil
	}
	w.written[desc.Digest] = true
	verifier := desc.Digest.Verifier()
	if err := w.file(blobPath(desc.Digest), desc.Size, io.TeeReader(r, verifier)); err != nil {
		return err
	}
	if !verifier.Verified() {
		return oci.WrongBytes("blob", desc.Digest, "it has another digest")
	}
	return nil
}

// Bytes is Blob for one in memory.
func (w *Writer) Bytes(d digest.Digest, data []byte) error {
	return w.Blob(v1.Descriptor{Digest: d, Size: int64(len(data))}, bytes.NewReader(data))
}

// Entry is how an index lists a manifest, with its tag and origin if it has them.
func Entry(desc v1.Descriptor, tag, origin string) v1.Descriptor {
	desc.Annotations = map[string]string{}
	if tag != "" {
		desc.Annotations[v1.AnnotationRefName] = tag
	}
	if origin != "" {
		desc.Annotations[originAnnotation] = origin
	}
	return desc
}

// List enters a manifest in the index.
func (w *Writer) List(entry v1.Descriptor) { w.entries = append(w.entries, entry) }

// Close writes the index. That comes last, so that a truncated archive has none.
func (w *Writer) Close() error {
	const layout = `{"imageLayoutVersion":"` + v1.ImageLayoutVersion + `"}`
	index, err := json.Marshal(v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex, Manifests: w.entries})
	if err != nil {
		return err
	}
	if err := w.file(v1.ImageLayoutFile, int64(len(layout)), bytes.NewReader([]byte(layout))); err != nil {
		return err
	}
	if err := w.file(v1.ImageIndexFile, int64(len(index)), bytes.NewReader(index)); err != nil {
		return err
	}
	return w.tar.Close()
}

func (w *Writer) file(name string, size int64, r io.Reader) error {
	if err := w.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, Typeflag: tar.TypeReg}); err != nil {
		return err
	}
	_, err := io.CopyBuffer(w.tar, io.LimitReader(r, size), make([]byte, 256<<10))
	return err
}
