package debian

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
)

// Layer returns the root as one zstd layer, which is compressed and hashed once.
func (r Recipe) Layer(ctx context.Context) (v1.Layer, error) {
	plain, err := r.Tar(ctx)
	if err != nil {
		return nil, err
	}
	l := &layer{}
	l.path, err = Cached(filepath.Base(plain)+".zst", func(out string) error { return compress(out, plain) })
	if err != nil {
		return nil, err
	}
	if l.digest, err = cachedHash(l.path); err != nil {
		return nil, err
	}
	if l.diffID, err = cachedHash(plain); err != nil {
		return nil, err
	}
	return partial.CompressedToLayer(l)
}

// ReadFile returns the first regular file of the root that matches a pattern.
func (r Recipe) ReadFile(ctx context.Context, pattern string) (name string, data []byte, err error) {
	plain, err := r.Tar(ctx)
	if err != nil {
		return "", nil, err
	}
	f, err := os.Open(plain)
	if err != nil {
		return "", nil, err
	}
	defer f.Close()
	for tr := tar.NewReader(f); ; {
		h, err := tr.Next()
		if err != nil {
			return "", nil, fmt.Errorf("look for %s in %s: %w", pattern, plain, err)
		}
		if ok, _ := path.Match(pattern, path.Clean(h.Name)); ok && h.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(tr)
			return path.Clean(h.Name), data, err
		}
	}
}

type layer struct {
	path           string
	digest, diffID v1.Hash
}

func (l *layer) Digest() (v1.Hash, error)            { return l.digest, nil }
func (l *layer) DiffID() (v1.Hash, error)            { return l.diffID, nil }
func (l *layer) Compressed() (io.ReadCloser, error)  { return os.Open(l.path) }
func (l *layer) MediaType() (types.MediaType, error) { return types.OCILayerZStd, nil }

func (l *layer) Size() (int64, error) {
	info, err := os.Stat(l.path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func compress(out, in string) error {
	f, err := os.Create(out)
	if err != nil {
		return err
	}
	zw, err := zstd.NewWriter(f)
	if err == nil {
		err = errors.Join(copyFile(zw, in), zw.Close())
	}
	return errors.Join(err, f.Close())
}

func cachedHash(file string) (v1.Hash, error) {
	sum, err := Cached(filepath.Base(file)+".sha256", func(out string) error {
		h := sha256.New()
		if err := copyFile(h, file); err != nil {
			return err
		}
		return os.WriteFile(out, fmt.Appendf(nil, "sha256:%x", h.Sum(nil)), 0o644)
	})
	if err != nil {
		return v1.Hash{}, err
	}
	data, err := os.ReadFile(sum)
	if err != nil {
		return v1.Hash{}, err
	}
	return v1.NewHash(string(data))
}

func copyFile(w io.Writer, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
