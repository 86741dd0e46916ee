package imagefile

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"go.podman.io/image/v5/pkg/compression"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

const (
	maxMembers      = 100_000
	maxMemberName   = 1024
	maxDecompressed = 256 << 30
)

// archive is a tar whose members are read in place.
type archive struct {
	*os.File
	members map[string]location
}

type location struct {
	offset, size int64
	link         string
}

func (a *archive) open(name string) (member, error) {
	// `docker save` links a layer that it has stored already.
	for range 8 {
		at, ok := a.members[path.Clean("/"+name)]
		if !ok {
			break
		}
		if name = at.link; name == "" {
			return member{io.NewSectionReader(a, at.offset, at.size), io.NopCloser(nil)}, nil
		}
	}
	return member{}, fs.ErrNotExist
}

// load lists the archive's members. The caller must close a.File even if it fails.
func (a *archive) load(ctx context.Context) error {
	name := a.Name()
	if info, err := a.Stat(); err == nil && info.IsDir() {
		return fault.Usage.Errorf(reason.BadName, "%s is a directory: name a layout as oci:%[1]s", name)
	}
	stream, compressed, err := compression.AutoDecompress(a.File)
	if err != nil {
		return damaged(name, err)
	}
	defer stream.Close()
	// A pipe or a compressed archive cannot be read out of order.
	if _, err := a.Seek(0, io.SeekCurrent); err != nil || compressed {
		if err := a.replaceWithCopy(ctx, stream); err != nil {
			return err
		}
	}
	if _, err := a.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return damaged(name, a.list())
}

// replaceWithCopy makes a.File a temporary file with no name, which holds the stream.
func (a *archive) replaceWithCopy(ctx context.Context, stream io.Reader) error {
	temp, err := scratch.File()
	if err != nil {
		return fmt.Errorf("%s must be unpacked first, in $TMPDIR: %w", a.Name(), err)
	}
	original := a.File
	defer original.Close()
	a.File = temp
	n, err := io.Copy(temp, io.LimitReader(cancellable(ctx, stream), maxDecompressed))
	if n == maxDecompressed {
		return fault.Refused.Errorf(reason.Limit, "%s unpacks past the limit on archive size, %s", original.Name(), text.Bytes(maxDecompressed))
	}
	return cmp.Or(context.Cause(ctx), damaged(original.Name(), err))
}

// damaged turns err into a refusal of the archive, unless it is an I/O error.
func damaged(name string, err error) error {
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || err == nil {
		return err
	}
	return fault.Refused.Errorf(reason.BadArchive, "%s is cut short, or is not an image archive (%w): copy it again", name, err)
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
		// Clone the name, which would otherwise keep the whole PAX header in memory.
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

func cancellable(ctx context.Context, r io.Reader) io.Reader {
	return oci.ReaderFunc(func(p []byte) (int, error) {
		if err := context.Cause(ctx); err != nil {
			return 0, err
		}
		return r.Read(p)
	})
}
