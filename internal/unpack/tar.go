package unpack

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// contentStore keeps the contents of files until their final paths are known.
type contentStore interface {
	// store reads all the content, and sets the inode's Sum and stored.
	store(ctx context.Context, n *inode, content io.Reader) error
	// drop forgets stored content.
	drop(n *inode) error
}

const (
	// Small files are written by other goroutines, since creating one takes longer than reading its bytes.
	smallFile = fileindex.PieceSize
	maxBatch  = 64
	// The extended headers of one entry hold a megabyte each at most.
	maxHeaders = 8 << 20
)

// tarReader reads one layer's archive.
type tarReader struct {
	*job
	layer   int
	usage   usageShare
	wanted  func(*inode) bool
	entries layerEntries

	writers *errgroup.Group
	batch   batch
}

// batch is a run of small files, with their contents end to end.
type batch struct {
	block *block
	used  int64
	files []*inode
}

// read consumes all of source, because Go's tar reader accepts a truncated archive and
// stops at the first end marker.
func (r *tarReader) read(ctx context.Context, source io.Reader) error {
	r.writers, ctx = errgroup.WithContext(ctx)
	err := r.readEntries(ctx, source)
	if err == nil {
		r.flush(ctx)
		err = skipPadding(source)
	}
	// Report a writer's failure first, since it causes whatever error the reader saw afterwards.
	if failed := r.writers.Wait(); failed != nil {
		return failed
	}
	return err
}

func (r *tarReader) readEntries(ctx context.Context, source io.Reader) error {
	counted := &countingReader{r: source}
	archive := tar.NewReader(counted)
	for ctx.Err() == nil {
		counted.n, counted.limit = 0, maxHeaders
		h, err := archive.Next()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a failure of the source.
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return malformed(err)
		}
		if err := r.usage.add(totals{unpacked: counted.n}); err != nil {
			return err
		}
		if describesArchive(h) {
			err = r.usage.add(totals{entries: 1})
		} else {
			counted.limit = 0
			err = r.readEntry(ctx, h, content{archive})
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (r *tarReader) readEntry(ctx context.Context, h *tar.Header, content io.Reader) error {
	e, err := entryOf(h)
	if err != nil {
		return err
	}
	if err := r.checkXattrs(&e); err != nil {
		return err
	}
	if err := r.usage.addEntry(&e); err != nil {
		return err
	}
	n := r.entries.add(e, r.layer)
	switch {
	case !n.isFile():
		return nil
	case isMarker(n.Path) || !r.wanted(n):
		n.Sum, err = fileindex.ReadSum(ctx, content, n.Size, nil)
		return err
	case n.Size > smallFile:
		return r.contents.store(ctx, n, content)
	}
	if r.batch.used+n.Size > blockSize || len(r.batch.files) == maxBatch {
		r.flush(ctx)
	}
	if r.batch.block == nil {
		r.batch.block = blocks.Get().(*block)
	}
	if _, err := io.ReadFull(content, r.batch.block[r.batch.used:][:n.Size]); err != nil {
		return err
	}
	r.batch.used, r.batch.files = r.batch.used+n.Size, append(r.batch.files, n)
	return nil
}

// flush hands the batch to a writer, and waits while all of them are busy.
func (r *tarReader) flush(ctx context.Context) {
	b := r.batch
	if r.batch = (batch{}); b.block == nil {
		return
	}
	r.freeWriters <- struct{}{}
	r.writers.Go(func() error {
		defer func() { blocks.Put(b.block); <-r.freeWriters }()
		rest := bytes.NewReader(b.block[:b.used])
		for _, n := range b.files {
			if err := r.contents.store(ctx, n, rest); err != nil {
				return err
			}
		}
		return nil
	})
}

// undo takes back all that a failed read did.
func (r *tarReader) undo() error {
	r.usage.release()
	err := r.dropAll(r.entries.list)
	r.entries, r.batch = layerEntries{}, batch{}
	return err
}

func skipPadding(source io.Reader) error {
	n, err := io.Copy(io.Discard, io.LimitReader(source, maxPadding+1))
	if err != nil {
		return malformed(err)
	}
	if n > maxPadding {
		return pastLimit("the padding after the end of the archive is over %s", text.Bytes(maxPadding))
	}
	return nil
}

// content marks read errors as the layer's fault, to tell them from write errors.
type content struct{ archive io.Reader }

func (c content) Read(p []byte) (int, error) {
	n, err := c.archive.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // io.Reader's contract
		err = malformed(err)
	}
	return n, err
}

// countingReader counts the bytes read, and fails past a limit unless that is 0.
type countingReader struct {
	r        io.Reader
	n, limit int64
}

func (m *countingReader) Read(p []byte) (int, error) {
	if m.limit > 0 && m.n > m.limit {
		return 0, pastLimit("the header size of an entry is over %s", text.Bytes(m.limit))
	}
	n, err := m.r.Read(p)
	m.n += int64(n)
	return n, err
}
