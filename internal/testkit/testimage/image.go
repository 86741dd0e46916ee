// Package testimage builds small images for tests, and serves them from a real
// registry.
package testimage

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// File is one entry of a layer: a regular file, unless Link, Hardlink or Dir
// says otherwise.
type File struct {
	Path     string
	Data     string
	Mode     int64 // 0644 by default, and 0755 for a directory
	UID, GID int
	Link     string
	Hardlink string
	Dir      bool
	Xattrs   map[string]string
	// Hole makes a sparse file, with this many zeros after Data.
	Hole int64
}

// Go's writer leaves out the records of a sparse file, so they are renamed afterwards.
const sparseStandIn = "gnu.sparse."

func (f File) records() map[string]string {
	records := map[string]string{}
	for name, value := range f.Xattrs {
		records["SCHILY.xattr."+name] = value
	}
	if f.Hole > 0 {
		records[sparseStandIn+"size"] = fmt.Sprint(int64(len(f.Data)) + f.Hole)
		records[sparseStandIn+"numblocks"] = "1"
		records[sparseStandIn+"map"] = fmt.Sprint("0,", len(f.Data))
	}
	return records
}

// Layer is the entries of one tar, in order.
type Layer []File

// Without returns the layer less the named entries.
func (l Layer) Without(paths ...string) Layer {
	return slices.DeleteFunc(slices.Clone(l), func(f File) bool { return slices.Contains(paths, f.Path) })
}

// Tar returns the layer, not compressed.
func (l Layer) Tar(tb testing.TB) []byte {
	tb.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, f := range l {
		h := &tar.Header{Name: f.Path, Mode: cmp.Or(f.Mode, 0o644), Uid: f.UID, Gid: f.GID, ModTime: time.Unix(1700000000, 0)}
		switch {
		case f.Dir:
			h.Typeflag, h.Mode = tar.TypeDir, cmp.Or(f.Mode, 0o755)
		case f.Link != "":
			h.Typeflag, h.Linkname, h.Mode = tar.TypeSymlink, f.Link, 0o777
		case f.Hardlink != "":
			h.Typeflag, h.Linkname = tar.TypeLink, f.Hardlink
		default:
			h.Typeflag, h.Size = tar.TypeReg, int64(len(f.Data))
		}
		h.PAXRecords = f.records()
		start := b.Len()
		testenv.Check(tb, w.WriteHeader(h))
		copy(b.Bytes()[start:], bytes.ReplaceAll(b.Bytes()[start:], []byte(sparseStandIn), []byte("GNU.sparse.")))
		_, err := io.WriteString(w, f.Data)
		testenv.Check(tb, err)
	}
	testenv.Check(tb, w.Close())
	return b.Bytes()
}

// Image describes an image. Equal descriptions give equal digests.
type Image struct {
	Layers []Layer
	Labels map[string]string
	Arch   string // runtime.GOARCH by default
	Zstd   bool   // instead of gzip
	Docker bool   // Docker's media types instead of OCI's
}

// With returns the image with one more layer on top.
func (i Image) With(files ...File) Image {
	i.Layers = append(slices.Clone(i.Layers), files)
	return i
}

// Without returns the image less the named entries, in every layer.
func (i Image) Without(paths ...string) Image {
	i.Layers = slices.Clone(i.Layers)
	for n, layer := range i.Layers {
		i.Layers[n] = layer.Without(paths...)
	}
	return i
}

// Build makes the image.
func (i Image) Build(tb testing.TB) v1.Image {
	tb.Helper()
	img, kind, packing := empty.Image, types.DockerLayer, compression.GZip
	if !i.Docker {
		img = mutate.ConfigMediaType(mutate.MediaType(img, types.OCIManifestSchema1), types.OCIConfigJSON)
		kind = types.OCILayer
	}
	if i.Zstd {
		kind, packing = types.OCILayerZStd, compression.ZStd
	}
	img, err := mutate.ConfigFile(img, &v1.ConfigFile{
		OS: "linux", Architecture: cmp.Or(i.Arch, runtime.GOARCH),
		RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Labels: i.Labels},
	})
	testenv.Check(tb, err)
	for _, files := range i.Layers {
		data := files.Tar(tb)
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(kind), tarball.WithCompression(packing))
		testenv.Check(tb, err)
		img, err = mutate.AppendLayers(img, layer)
		testenv.Check(tb, err)
	}
	return img
}

// Digest is the digest of the image's manifest.
func (i Image) Digest(tb testing.TB) string {
	tb.Helper()
	d, err := i.Build(tb).Digest()
	testenv.Check(tb, err)
	return d.String()
}

// Layout writes the image into a new OCI layout and returns its name,
// oci:DIR:latest.
func (i Image) Layout(tb testing.TB) string {
	tb.Helper()
	return i.LayoutAt(tb, filepath.Join(tb.TempDir(), "layout"))
}

// LayoutAt is Layout in a directory of the caller's choice.
func (i Image) LayoutAt(tb testing.TB, path string) string {
	tb.Helper()
	dir, err := layout.Write(path, empty.Index)
	testenv.Check(tb, err)
	tag := layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"})
	testenv.Check(tb, dir.AppendImage(i.Build(tb), tag))
	return "oci:" + string(dir) + ":latest"
}
