package bench

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// debian gives the path of the tar of a Kubernetes node's root.
func (l *lab) debian() string { return l.tarOf(debian.Node) }

func (l *lab) tarOf(root debian.Recipe) string {
	path, err := root.Tar(l.Context())
	check(l, err)
	return path
}

// eachEntry goes through the Debian root, with each entry's offset in the tar.
func (l *lab) eachEntry(visit func(h *tar.Header, content io.Reader, offset int64) error) error {
	return eachEntryOf(l.debian(), visit)
}

func eachEntryOf(root string, visit func(h *tar.Header, content io.Reader, offset int64) error) error {
	f, err := os.Open(root)
	if err != nil {
		return err
	}
	defer f.Close()
	for r := tar.NewReader(f); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		offset, failed := f.Seek(0, io.SeekCurrent)
		if err := errors.Join(err, failed); err != nil {
			return err
		}
		if err := visit(h, r, offset); err != nil {
			return err
		}
	}
}

func put(w *tar.Writer, h *tar.Header, content io.Reader) error {
	if err := w.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(w, content)
	return err
}

func (l *lab) rootSize() int64 {
	info, err := os.Stat(l.debian())
	check(l, err)
	return info.Size()
}

// sliced cuts the root into layers of about one size. As a builder's layers do,
// each has the parents of its files, and the targets of its hard links.
func (l *lab) sliced(count int64, f format) (layers []*layer) {
	for part, size := int64(0), l.rootSize(); part < count; part++ {
		layers = append(layers, l.layer(fmt.Sprintf("%dof%d", part+1, count), f, func(to io.Writer) error {
			w := tar.NewWriter(to)
			unwritten, mine := map[string]*tar.Header{}, map[string]bool{}
			var putParents func(name string) error
			putParents = func(name string) error {
				dir := path.Dir(name)
				h := unwritten[dir]
				if delete(unwritten, dir); h == nil {
					return nil
				}
				return errors.Join(putParents(dir), w.WriteHeader(h))
			}
			err := l.eachEntry(func(h *tar.Header, content io.Reader, offset int64) error {
				name := path.Clean(h.Name)
				if mine[name] = offset*count/size == part; h.Typeflag == tar.TypeLink {
					mine[name] = mine[path.Clean(h.Linkname)]
				}
				if mine[name] {
					return errors.Join(putParents(name), put(w, h, content))
				}
				if h.Typeflag == tar.TypeDir {
					unwritten[name] = h
				}
				return nil
			})
			return errors.Join(err, w.Close())
		}))
	}
	return layers
}

// rebuilt is the root as one zstd:chunked layer, after a build in which every
// time is new, and one package's files and dpkg's records have other contents.
func (l *lab) rebuilt(pkg string) *layer {
	return l.layer("new-"+pkg, asChunked, func(to io.Writer) error {
		_, list, err := debian.Node.ReadFile(l.Context(), "var/lib/dpkg/info/"+pkg+"*.list")
		if err != nil {
			return err
		}
		changed := append(strings.Fields(string(list)), "/var/lib/dpkg/status", "/var/lib/dpkg/status-old", "/etc/ld.so.cache")
		w := tar.NewWriter(to)
		err = l.eachEntry(func(h *tar.Header, content io.Reader, _ int64) error {
			h.ModTime = h.ModTime.Add(time.Hour)
			if h.Typeflag == tar.TypeReg && slices.Contains(changed, path.Clean("/"+h.Name)) {
				// One more byte at the start leaves no block as it was.
				h.Size, content = h.Size+1, io.MultiReader(strings.NewReader("\n"), content)
			}
			return put(w, h, content)
		})
		return errors.Join(err, w.Close())
	})
}

// copies holds the root so many times over, each copy in a layer and a directory of its own.
func (l *lab) copies(count int) (layers []*layer) {
	for i := range count {
		dir := fmt.Sprint("copy", i)
		layers = append(layers, l.layer(dir, []format{asZstd, asZstd, asGzip, asZstd, asZstd}[i%5], func(to io.Writer) error {
			w := tar.NewWriter(to)
			err := l.eachEntry(func(h *tar.Header, content io.Reader, _ int64) error {
				if h.Name, h.Format = path.Join(dir, h.Name), tar.FormatPAX; h.Typeflag == tar.TypeLink {
					h.Linkname = path.Join(dir, h.Linkname)
				}
				return put(w, h, content)
			})
			return errors.Join(err, w.Close())
		}))
	}
	return layers
}

// made is a layer of files that do not compress, so many to a directory.
func (l *lab) made(files, perDir, size int) *layer {
	return l.layer(fmt.Sprintf("%dx%d-by-%d", files, size, perDir), asGzip, func(to io.Writer) error {
		w, random, content := tar.NewWriter(to), rand.NewChaCha8([32]byte{}), make([]byte, size)
		for i := range files {
			_, _ = random.Read(content)
			h := &tar.Header{Name: fmt.Sprintf("opt/package-%d/file-%08x.dat", i/perDir, uint32(i)*2654435761), Size: int64(size), Mode: 0o644}
			if err := put(w, h, bytes.NewReader(content)); err != nil {
				return err
			}
		}
		return w.Close()
	})
}
