package tardiff

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// member is the content of a regular file in a tar.
type member struct {
	names        []string
	offset, size int64
}

// Diff writes the patch that makes a tar from the old files. The same input gives the same bytes.
func (o *Old) Diff(ctx context.Context, patch io.Writer, layer *os.File) error {
	info, err := layer.Stat()
	if err != nil {
		return err
	}
	members, err := listMembers(io.NewSectionReader(layer, 0, info.Size()))
	if err != nil {
		return err
	}
	w, err := newWriter(patch)
	if err != nil {
		return err
	}
	d := &differ{Old: o, writer: w}
	var done int64
	// The extra, empty member makes the loop write the end of the tar too.
	for _, m := range append(members, &member{offset: info.Size()}) {
		err := mapped(layer, done, m.offset+m.size-done, func(data []byte) error {
			w.data(data[:m.offset-done])
			return d.file(ctx, m.names, data[m.offset-done:])
		})
		if err != nil {
			return errors.Join(err, w.close())
		}
		done = m.offset + m.size
	}
	return w.close()
}

func listMembers(layer *io.SectionReader) (members []*member, _ error) {
	byName := map[string]*member{}
	for archive := tar.NewReader(layer); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		name := fileindex.Clean(h.Name)
		if target := byName[fileindex.Clean(h.Linkname)]; h.Typeflag == tar.TypeLink && target != nil {
			target.names = append(target.names, name)
		}
		// The reader does not buffer, so the layer is at the member's content.
		offset, _ := layer.Seek(0, io.SeekCurrent)
		if h.Typeflag == tar.TypeReg && h.Size > 0 && h.Size <= layer.Size()-offset && !fileindex.IsSparse(h) {
			byName[name] = &member{[]string{name}, offset, h.Size}
			members = append(members, byName[name])
		}
	}
}

type differ struct {
	*Old
	writer  *writer
	matcher matcher
}

// minSource is the size below which storing a file's bytes costs less than naming a source for it.
const minSource = 48

func (d *differ) file(ctx context.Context, names []string, now []byte) error {
	w := d.writer
	if len(now) < minSource {
		w.data(now)
		return ctx.Err()
	}
	if same := d.bySum[fileindex.SumOf(now)]; same != nil {
		w.moveTo(same.path, 0)
		w.copy(len(now))
		return ctx.Err()
	}
	older := d.pairing.find(names, int64(len(now)))
	if older == nil {
		w.data(now)
		return ctx.Err()
	}
	return mapped(d.scratch, older.offset, older.size, func(before []byte) error {
		d.matcher.index(before)
		done := 0
		err := d.matcher.stretches(ctx, now, func(s stretch) {
			w.data(now[done:s.start])
			w.moveTo(older.path, s.start+s.shift)
			w.similar(now[s.start:s.end], before[s.start+s.shift:])
			done = s.end
		})
		w.data(now[done:])
		return err
	})
}
