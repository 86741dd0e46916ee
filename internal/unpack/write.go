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
	// Starting writeback early is faster for all but small files.
	earlyWriteback = 64 << 10
	writebackStep  = 2 << 20
)

// store implements contentStore.
func (s *staging) store(ctx context.Context, n *inode, content io.Reader) error {
	w := &fileWriter{staging: s, n: n, file: -1, discard: s.tolerateFull && s.full.Load()}
	sum, err := fileindex.ReadSum(ctx, content, n.Size, func(piece []byte, offset int64) error {
		return w.ignoreFull(w.write(piece, offset))
	})
	n.Sum = sum
	if err == nil && s.skipLocalContent && w.written > 0 && w.cloneSource.sum != sum && len(s.local.copies(n.Size, sum)) > 0 {
		// The hash shows that a local tree has this file, but it was not cloned from there. Discard it, and
		// clone that copy later.
		w.discard = true
	}
	if err == nil {
		err = w.ignoreFull(w.complete())
	}
	return w.end(err)
}

// copyIn stores n from a local file, or gives errDamaged.
func (s *staging) copyIn(ctx context.Context, n *inode, source beneath.File) error {
	w := &fileWriter{staging: s, n: n, file: -1}
	if err := w.create(); err != nil {
		return err
	}
	write := w.put
	if w.tryClone(source) {
		// Hash the clone and not its source, since the clone is what stays.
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

// fileWriter writes one file in the staging directory.
type fileWriter struct {
	*staging
	n    *inode
	file beneath.File
	// discard says that the content is not being stored after all.
	discard bool
	// cloneSource is the local file that this one began as a clone of, if any.
	cloneSource      localFile
	written, flushed int64
}

func (w *fileWriter) create() (err error) {
	w.file, err = w.makeFile(w.n)
	return err
}

// write takes a piece of a layer's stream.
func (w *fileWriter) write(piece []byte, offset int64) error {
	if offset == 0 && !w.discard {
		if err := w.begin(piece); err != nil {
			return err
		}
	}
	if w.discard || w.cloneSource.size > 0 && w.alreadyHas(piece, offset) {
		return nil
	}
	return w.put(piece, offset)
}

// begin looks for the content in the local trees. A small file is found by its hash. A large
// file's hash is not known yet, so it starts as a clone of the likeliest local file, and only
// the pieces that differ are written.
func (w *fileWriter) begin(first []byte) error {
	whole := int64(len(first)) == w.n.Size
	if w.skipLocalContent && whole && len(w.local.copies(w.n.Size, fileindex.SumOf(first))) > 0 {
		w.discard = true
		return nil
	}
	if err := w.create(); err != nil || whole || !w.clone.Load() {
		return err
	}
	if cloneSource, ok := w.local.guessCloneSource(w.n); ok {
		_ = w.local.with(cloneSource, func(source beneath.File) error {
			if w.tryClone(source) {
				w.cloneSource = cloneSource
			}
			return nil
		})
	}
	return nil
}

func (w *fileWriter) tryClone(source beneath.File) bool {
	if !w.clone.Load() {
		return false
	}
	err := unix.IoctlFileClone(int(w.file), int(source))
	if errors.Is(err, unix.EOPNOTSUPP) {
		w.clone.Store(false)
	}
	return err == nil
}

func (w *fileWriter) alreadyHas(piece []byte, offset int64) bool {
	b := blocks.Get().(*block)
	defer blocks.Put(b)
	n, _ := w.file.ReadAt(b[:len(piece)], offset)
	return bytes.Equal(b[:n], piece)
}

var zeroPage [pageSize]byte

func (w *fileWriter) put(piece []byte, offset int64) error {
	if !w.n.Sparse || w.cloneSource.size > 0 {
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
		return writeFailure(w.n.Path, "write", err)
	}
	w.written += int64(len(p))
	if end := offset + int64(len(p)); end-w.flushed >= writebackStep || end == w.n.Size && end >= earlyWriteback {
		// This is only a hint, so ignore its error. The final flush reports any failed write.
		_ = unix.SyncFileRange(int(w.file), w.flushed, end-w.flushed, unix.SYNC_FILE_RANGE_WRITE)
		w.flushed = end
	}
	return w.flusher.wrote(int64(len(p)))
}

// complete closes the file and gives it its attributes.
func (w *fileWriter) complete() error {
	if w.discard || w.n.Size == 0 && w.skipLocalContent {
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
		return writeFailure(w.n.Path, "write", err)
	}
	return w.finish(w.n)
}

func (w *fileWriter) ignoreFull(err error) error {
	if w.tolerateFull && errors.Is(err, unix.ENOSPC) {
		w.full.Store(true)
		w.discard = true
		return nil
	}
	return err
}

// end removes a file that failed or was discarded.
func (w *fileWriter) end(err error) error {
	w.staging.written.Add(w.written)
	if w.file >= 0 {
		_ = w.file.Close()
	}
	if (err != nil || w.discard) && w.n.stored != 0 {
		if failed := w.drop(w.n); failed != nil {
			return errors.Join(err, failed)
		}
	}
	return err
}
