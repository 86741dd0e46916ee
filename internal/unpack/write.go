package unpack

import (
	"bytes"
	"context"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

const (
	// Starting writeback early pays for all but small files.
	earlyWriteback = 64 << 10
	writebackStep  = 2 << 20
)

// store implements sink.
func (s *stage) store(ctx context.Context, n *inode, content io.Reader) error {
	w := &fileWriter{stage: s, n: n, file: -1, passing: s.patient && s.full.Load()}
	sum, err := fileindex.ReadSum(ctx, content, n.Size, func(piece []byte, offset int64) error {
		return w.unlessFull(w.write(piece, offset))
	})
	n.Sum = sum
	if err == nil && s.spare && w.written > 0 && w.twin.sum != sum && len(s.local.copies(n.Size, sum)) > 0 {
		// The guess at a twin was wrong, and now the right one is known.
		w.passing = true
	}
	if err == nil {
		err = w.unlessFull(w.complete())
	}
	return w.end(err)
}

// copyIn stores n from a local file, or gives errDamaged.
func (s *stage) copyIn(ctx context.Context, n *inode, source beneath.File) error {
	w := &fileWriter{stage: s, n: n, file: -1}
	if err := w.create(); err != nil {
		return err
	}
	write := w.put
	if w.share(source) {
		// It is the clone that has to be right.
		source, write = w.file, nil
	}
	sum, err := fileindex.ReadSum(ctx, &localReader{file: source}, n.Size, write)
	if err == nil && sum != n.Sum {
		err = errDamaged
	}
	if err == nil {
		err = w.complete()
	}
	return w.end(err)
}

// fileWriter writes one file on the stage.
type fileWriter struct {
	*stage
	n    *inode
	file beneath.File
	// passing says that the content is not being stored after all.
	passing bool
	// twin is the local file that this one began as a clone of, if any.
	twin             heldFile
	written, flushed int64
}

func (w *fileWriter) create() (err error) {
	w.file, err = w.makeFile(w.n)
	return err
}

// write takes a piece of a layer's stream.
func (w *fileWriter) write(piece []byte, offset int64) error {
	if offset == 0 && !w.passing {
		if err := w.begin(piece); err != nil {
			return err
		}
	}
	if w.passing || w.twin.size > 0 && w.has(piece, offset) {
		return nil
	}
	return w.put(piece, offset)
}

// begin looks for the content in the library. A small file is known by its
// hash. A large one has none yet, so it starts as a clone of its likeliest
// twin, and only the pieces that differ are written.
func (w *fileWriter) begin(first []byte) error {
	whole := int64(len(first)) == w.n.Size
	if w.spare && whole && len(w.local.copies(w.n.Size, fileindex.SumOf(first))) > 0 {
		w.passing = true
		return nil
	}
	if err := w.create(); err != nil || whole || !w.clone.Load() {
		return err
	}
	if twin, ok := w.local.likeliest(w.n); ok {
		_ = w.local.with(twin, func(source beneath.File) error {
			if w.share(source) {
				w.twin = twin
			}
			return nil
		})
	}
	return nil
}

func (w *fileWriter) share(source beneath.File) bool {
	if !w.clone.Load() {
		return false
	}
	err := unix.IoctlFileClone(int(w.file), int(source))
	if errors.Is(err, unix.EOPNOTSUPP) {
		w.clone.Store(false)
	}
	return err == nil
}

func (w *fileWriter) has(piece []byte, offset int64) bool {
	b := blocks.Get().(*block)
	defer blocks.Put(b)
	n, _ := w.file.ReadAt(b[:len(piece)], offset)
	return bytes.Equal(b[:n], piece)
}

var zeroPage [pageSize]byte

func (w *fileWriter) put(piece []byte, offset int64) error {
	if !w.n.Sparse || w.twin.size > 0 {
		return w.putAll(piece, offset)
	}
	for len(piece) > 0 {
		page := piece[:min(len(piece), pageSize)]
		if !bytes.Equal(page, zeroPage[:len(page)]) {
			if err := w.putAll(page, offset); err != nil {
				return err
			}
		}
		piece, offset = piece[len(page):], offset+pageSize
	}
	return nil
}

func (w *fileWriter) putAll(p []byte, offset int64) error {
	if _, err := w.file.WriteAt(p, offset); err != nil {
		return writeFailure(w.n, "write", err)
	}
	w.written += int64(len(p))
	if end := offset + int64(len(p)); end-w.flushed >= writebackStep || end == w.n.Size && end >= earlyWriteback {
		// Only a hint: the flush that counts reports what failed.
		_ = unix.SyncFileRange(int(w.file), w.flushed, end-w.flushed, unix.SYNC_FILE_RANGE_WRITE)
		w.flushed = end
	}
	return w.pacer.wrote(int64(len(p)))
}

// complete closes the file and gives it its attributes.
func (w *fileWriter) complete() error {
	if w.passing || w.n.Size == 0 && w.spare {
		return nil
	}
	if w.file < 0 {
		if err := w.create(); err != nil {
			return err
		}
	}
	var err error
	if w.n.Sparse {
		err = unix.Ftruncate(int(w.file), w.n.Size)
	}
	err, w.file = errors.Join(err, w.file.Close()), -1
	if err != nil {
		return writeFailure(w.n, "write", err)
	}
	return w.finish(w.n)
}

func (w *fileWriter) unlessFull(err error) error {
	if w.patient && errors.Is(err, unix.ENOSPC) {
		w.full.Store(true)
		w.passing = true
		return nil
	}
	return err
}

// end leaves no trace of a file that failed or was passed over.
func (w *fileWriter) end(err error) error {
	w.stage.written.Add(w.written)
	if w.file >= 0 {
		_ = w.file.Close()
	}
	if (err != nil || w.passing) && w.n.stored != 0 {
		if failed := w.drop(w.n); failed != nil {
			return errors.Join(err, failed)
		}
	}
	return err
}
