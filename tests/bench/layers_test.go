package bench

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"go.podman.io/storage/pkg/chunked/compressor"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// format compresses as the usual builders do: with their libraries, at the default level.
type format string

const (
	asGzip    format = "gzip"
	asZstd    format = "zstd"
	asChunked format = "chunked"
)

func (f format) writer(to io.Writer, annotations map[string]string) (io.WriteCloser, error) {
	switch f {
	case asZstd:
		return zstd.NewWriter(to)
	case asChunked:
		return compressor.ZstdCompressor(to, annotations, nil)
	}
	return gzip.NewWriter(to), nil
}

// layer is a blob in the cache.
type layer struct {
	path        string
	Format      format
	Blob, Tar   digest.Digest
	Length      int64
	Annotations map[string]string
}

func (l *layer) Digest() (v1.Hash, error)           { return v1.NewHash(l.Blob.String()) }
func (l *layer) DiffID() (v1.Hash, error)           { return v1.NewHash(l.Tar.String()) }
func (l *layer) Size() (int64, error)               { return l.Length, nil }
func (l *layer) Compressed() (io.ReadCloser, error) { return os.Open(l.path) }

func (l *layer) MediaType() (types.MediaType, error) {
	if l.Format == asGzip {
		return types.OCILayer, nil
	}
	return types.OCILayerZStd, nil
}

// layer builds a layer once for each Debian root. Its name must change when write does.
func (l *lab) layer(name string, f format, write func(tar io.Writer) error) *layer {
	name = "bench-" + strings.TrimSuffix(filepath.Base(l.debian()), ".tar") + "-" + name + "." + string(f)
	built := &layer{path: filepath.Join(testenv.CacheDir(), name), Format: f, Annotations: map[string]string{}}
	described, err := debian.Cached(name+".json", func(path string) error {
		if err := built.build(write); err != nil {
			return err
		}
		data, err := json.Marshal(built)
		return errors.Join(err, os.WriteFile(path, data, 0o644))
	})
	check(l, err)
	data, err := os.ReadFile(described)
	check(l, errors.Join(err, json.Unmarshal(data, built)))
	return built
}

func (l *layer) build(write func(io.Writer) error) error {
	file, err := os.Create(l.path)
	if err != nil {
		return err
	}
	blob, tar := digest.SHA256.Digester(), digest.SHA256.Digester()
	out := bufio.NewWriterSize(io.MultiWriter(file, blob.Hash()), 1<<20)
	z, err := l.Format.writer(out, l.Annotations)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	in := bufio.NewWriterSize(io.MultiWriter(z, tar.Hash()), 1<<20)
	if err := errors.Join(write(in), in.Flush(), z.Close(), out.Flush()); err != nil {
		return errors.Join(err, file.Close())
	}
	l.Blob, l.Tar = blob.Digest(), tar.Digest()
	l.Length, err = file.Seek(0, io.SeekCurrent)
	return errors.Join(err, file.Close())
}

// push returns the image's name. All are in one repository, as one system's releases are.
func (l *lab) push(tag string, layers ...*layer) string {
	img := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	img, err := mutate.ConfigFile(img, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}})
	check(l, err)
	for _, stored := range layers {
		layer, err := partial.CompressedToLayer(stored)
		check(l, err)
		img, err = mutate.Append(img, mutate.Addendum{Layer: layer, Annotations: stored.Annotations})
		check(l, err)
	}
	name := l.registry.PushImage(l, "os:"+tag, img)
	l.flush(l.registry.Dir)
	return name
}

func sizeOf(layers []*layer) (size int64) {
	for _, l := range layers {
		size += l.Length
	}
	return size
}
