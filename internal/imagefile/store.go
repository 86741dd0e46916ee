// Package imagefile reads images from OCI layouts, OCI archives and Docker
// archives, in place, and writes OCI archives.
package imagefile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"go.podman.io/image/v5/pkg/compression"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/oci"
	"github.com/osupgrade/osupgrade/internal/text"
)

const (
	maxMembers      = 100_000
	maxMemberName   = 1024
	maxDecompressed = 256 << 30
)

// store is the files of a directory or a tar.
type store interface {
	open(name string) (*member, error)
	io.Closer
}

type member struct {
	*io.SectionReader
	file *os.File // nil in a tar
}

func (m *member) Close() error {
	if m.file == nil {
		return nil
	}
	return m.file.Close()
}

type directory string

func (d directory) Close() error { return nil }

func (d directory) open(name string) (*member, error) {
	// Opening a FIFO would wait for a writer.
	f, err := os.OpenFile(filepath.Join(string(d), name), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, oci.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", f.Name())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &member{io.NewSectionReader(f, 0, info.Size()), f}, nil
}

type archive struct {
	*os.File
	members map[string]location
}

type location struct {
	offset, size int64
	link         string
}

func (a *archive) open(name string) (*member, error) {
	// `docker save` links a layer that it has stored already.
	for range 8 {
		at, ok := a.members[path.Clean("/"+name)]
		if !ok {
			break
		}
		if name = at.link; name == "" {
			return &member{SectionReader: io.NewSectionReader(a, at.offset, at.size)}, nil
		}
	}
	return nil, oci.ErrNotFound
}

func openArchive(ctx context.Context, name string) (*archive, error) {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Failed.Wrap("not-found", err)
	}
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, errors.Join(fault.Usage.Errorf("bad-name", "%s is a directory: name a layout as oci:%[1]s", name), f.Close())
	}
	if f, err = seekableTar(ctx, f); err != nil {
		return nil, err
	}
	a := &archive{File: f, members: map[string]location{}}
	if err := a.list(); err != nil {
		return nil, errors.Join(damaged(name, err), f.Close())
	}
	return a, nil
}

func damaged(name string, err error) error {
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return err
	}
	return fault.Refused.Errorf("bad-archive", "%s is cut short, or is not an image archive (%w): copy it again", name, err)
}

func (a *archive) list() error {
	r := tar.NewReader(a.File)
	for range maxMembers {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if len(h.Name) > maxMemberName || len(h.Linkname) > maxMemberName {
			continue
		}
		// The reader does not buffer, so the file is at the member's content.
		offset, err := a.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		// A PAX header's names are slices of all its records.
		name := strings.Clone(path.Clean("/" + h.Name))
		switch h.Typeflag {
		case tar.TypeReg:
			a.members[name] = location{offset: offset, size: h.Size}
		case tar.TypeLink:
			a.members[name] = location{link: strings.Clone(h.Linkname)}
		case tar.TypeSymlink:
			a.members[name] = location{link: path.Join(path.Dir(name), h.Linkname)}
		}
	}
	return fmt.Errorf("it has over %d members", maxMembers)
}

// seekableTar returns f at its start, or in its place a nameless copy: a pipe
// or a compressed archive cannot be read out of order.
func seekableTar(ctx context.Context, f *os.File) (_ *os.File, err error) {
	_, decompress, stream, err := compression.DetectCompressionFormat(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if decompress == nil {
		if _, err := f.Seek(0, io.SeekStart); err == nil {
			return f, nil
		}
	}
	defer f.Close()
	if decompress != nil {
		plain, err := decompress(stream)
		if err != nil {
			return nil, damaged(f.Name(), err)
		}
		defer plain.Close()
		stream = plain
	}
	dir := os.Getenv("TMPDIR")
	if dir == "" {
		dir = "/var/tmp" // /tmp is often memory
	}
	temp, err := os.CreateTemp(dir, "osupgrade-")
	if err != nil {
		return nil, fmt.Errorf("%s must be unpacked first, in $TMPDIR: %w", f.Name(), err)
	}
	if err := os.Remove(temp.Name()); err != nil {
		return nil, errors.Join(err, temp.Close())
	}
	n, err := io.Copy(temp, io.LimitReader(cancellable{ctx, stream}, maxDecompressed))
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil:
		err = damaged(f.Name(), err)
	case n == maxDecompressed:
		err = fault.Refused.Errorf("limit", "%s unpacks past the limit on archive size, %s", f.Name(), text.Bytes(maxDecompressed))
	default:
		_, err = temp.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, temp.Close())
	}
	return temp, nil
}

type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
