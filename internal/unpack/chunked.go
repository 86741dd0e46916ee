package unpack

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

var errUseWhole = errors.New("fetching the whole blob")

// fetchChanged reads a zstd:chunked layer from local files and from ranges of its blob. It returns errUseWhole
// if that is impossible, would fetch more than most bytes, or yields a bad layer. Only the whole blob can show
// that the layer itself is at fault.
func (j *job) fetchChanged(ctx context.Context, r *tarReader, most int64) error {
	layer := j.layers[r.layer]
	blob, ranged := layer.Blob.(RangeBlob)
	table, hasTable := tableSpan(layer, tocPosition)
	split, hasSplit := tableSpan(layer, tarSplitPosition)
	if !ranged || !hasTable || !hasSplit || table.end() > split.Offset || len(j.local.files) == 0 {
		return errUseWhole
	}
	t, err := j.fetchTOC(ctx, blob, table, split)
	if err == nil {
		err = j.findLocal(ctx, t)
	}
	if err == nil {
		err = j.readChunked(ctx, r, blob, t, most)
	}
	if ctx.Err() == nil && (errors.Is(err, ErrNoRanges) || errors.Is(err, fault.Refused)) {
		return fmt.Errorf("%w: %w", errUseWhole, err)
	}
	return err
}

// findLocal finds local copies of the table's files, by hashing the local files of the same sizes. A damaged
// local file matches nothing, so only that file's range is fetched.
func (j *job) findLocal(ctx context.Context, t *toc) error {
	var mu sync.Mutex
	found := map[[sha256.Size]byte]*localFile{}
	sizes := map[int64]bool{}
	var group errgroup.Group
	group.SetLimit(j.budget.readers)
	for _, f := range t.files {
		if sizes[f.size] {
			continue
		}
		sizes[f.size] = true
		candidates := j.local.ofSize(f.size)
		for i := 0; i < len(candidates) && ctx.Err() == nil; i++ {
			if i > 0 && candidates[i].sum == candidates[i-1].sum {
				continue
			}
			group.Go(func() error {
				hash := sha256.New()
				if j.copyLocal(ctx, hash, candidates[i]) == nil {
					mu.Lock()
					defer mu.Unlock()
					found[[sha256.Size]byte(hash.Sum(nil))] = &candidates[i]
				}
				return nil
			})
		}
	}
	err := group.Wait()
	for i, f := range t.files {
		t.files[i].local = found[f.sha256]
	}
	return cmp.Or(err, ctx.Err())
}

func (j *job) copyLocal(ctx context.Context, w io.Writer, local localFile) error {
	b := blocks.Get().(*block)
	defer blocks.Put(b)
	return j.local.with(local, func(f beneath.File) error {
		for offset := int64(0); offset < local.size && ctx.Err() == nil; offset += blockSize {
			piece := b[:min(blockSize, local.size-offset)]
			if _, err := f.ReadAt(piece, offset); err != nil {
				return errDamaged
			}
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
}

func (j *job) readChunked(ctx context.Context, r *tarReader, blob RangeBlob, t *toc, most int64) error {
	layer := j.layers[r.layer]
	spans, total := t.spans()
	if total > most {
		return fmt.Errorf("%w: most of it has changed", errUseWhole)
	}
	// One window is for the frames, and one for the tar-split data.
	cost := min(2*usualWindow, j.budget.windows)
	if err := j.windows.Acquire(ctx, cost); err != nil {
		return err
	}
	defer j.windows.Release(cost)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	remote := &spanReader{spans: slices.Clone(spans), progress: func(at int64) { j.report(r.layer, at) }}
	if len(spans) > 0 {
		body, err := blob.OpenSpans(ctx, spans)
		if err != nil {
			return err
		}
		defer body.Close()
		remote.body = bufio.NewReader(body)
	}

	tar, w := io.Pipe()
	var rebuilding sync.WaitGroup
	rebuilding.Go(func() { w.CloseWithError(j.rebuild(ctx, w, t, remote)) })
	diffID, err := j.readHashed(ctx, layer, r.read, tar, cancel)
	cancel()
	_ = tar.Close()
	rebuilding.Wait()
	if err != nil {
		return err
	}
	t.markDownloaded(r.entries.list)
	return checkDiffID(layer, diffID)
}

// rebuild writes the archive as it was before it was compressed.
func (j *job) rebuild(ctx context.Context, to io.Writer, t *toc, remote *spanReader) error {
	const fileRecord = 1
	split, frames := j.decoders.open(bytes.NewReader(t.tarSplit)), j.decoders.open(remote)
	defer split.release()
	defer frames.release()
	counted := &countingReader{r: split, limit: maxHeaders}
	decoder := json.NewDecoder(counted)
	w := bufio.NewWriterSize(to, blockSize/4)
	for files := t.files; ctx.Err() == nil; counted.n = 0 {
		var record struct {
			Type    int
			Size    int64
			Payload []byte
		}
		err := decoder.Decode(&record)
		switch {
		case errors.Is(err, io.EOF):
			return w.Flush()
		case err != nil:
		case record.Type != fileRecord:
			_, err = w.Write(record.Payload)
		case record.Size == 0:
		case len(files) == 0 || files[0].size != record.Size:
			err = errors.New("the tar-split data and the table of contents disagree")
		case files[0].local != nil:
			err, files = j.copyLocal(ctx, w, *files[0].local), files[1:]
		default:
			err, files = remote.copyFile(w, frames, files[0]), files[1:]
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (t *toc) markDownloaded(entries []*inode) {
	files := t.files
	for _, n := range entries {
		if n.isFile() && n.Size > 0 && len(files) > 0 {
			n.downloaded, files = files[0].local == nil, files[1:]
		}
	}
}

// spanReader reads the frames of one file after another from fetched spans.
type spanReader struct {
	body     *bufio.Reader
	spans    []Span
	progress func(offset int64)
	// left is what remains of the current file's frames.
	left int64
}

func (s *spanReader) Read(p []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	n, err := s.body.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	return n, err
}

func (s *spanReader) copyFile(w io.Writer, z zstdReader, f chunkedFile) error {
	if s.spans[0].Length == 0 {
		s.spans = s.spans[1:]
	}
	if _, err := s.body.Discard(int(s.left + f.frames.Offset - s.spans[0].Offset)); err != nil {
		return fmt.Errorf("read a range: %w", err)
	}
	s.spans[0] = Span{f.frames.end(), s.spans[0].end() - f.frames.end()}
	s.left = f.frames.Length
	z.reset(s)
	if _, err := io.CopyN(w, z, f.size); err != nil {
		return fmt.Errorf("read a range: %w", err)
	}
	s.progress(f.frames.end())
	return nil
}
