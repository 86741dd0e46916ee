// Package ranges downloads one blob over several connections, if a single connection is slow.
//
// A reader starts as a plain stream, and measures its rate. If it mostly waits for the network, it fetches
// chunks ahead in parallel. It stops doing so if the chunks turn out to share one slow link. On a fast link it
// makes no extra request and uses no buffer.
package ranges

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/osupgrade/osupgrade/internal/unpack"
)

const (
	// sample is how much time spent in Read it takes to measure a stream's rate.
	sample = 60 * time.Millisecond
	// Above fastRate, in bytes a second, the network is not the bottleneck. Below slowRate, more connections
	// would only starve each other.
	fastRate = 64 << 20
	slowRate = 128 << 10
	// minRest is how many bytes must be left for new connections to be worth opening.
	minRest = 8 << 20
	// A chunk takes about chunkTime, so that the round trip before it is small
	// and an interruption loses little.
	chunkTime = 250 * time.Millisecond
	minChunk  = 256 << 10
	// maxWidth is the number of chunks that one reader may hold.
	maxWidth = 12
	// A Budget has at most maxBuffers of maxChunk each.
	maxBuffers, maxChunk = 16, 2 << 20
)

// MostAhead returns the most bytes that readers of blobs with these sizes can have fetched ahead. Those bytes
// are lost if the readers are closed early.
func MostAhead(sizes []int64) (most int64) {
	for _, size := range sizes {
		if size >= minRest {
			most += min(size, maxWidth*maxChunk)
		}
	}
	return min(most, maxBuffers*maxChunk)
}

// Budget is the memory that all readers of an image share.
type Budget struct {
	size int
	free chan []byte // a nil entry is a buffer that is not allocated yet
}

// NewBudget allows 32 MiB, or 8 MiB.
func NewBudget(lowMemory bool) *Budget {
	count, size := maxBuffers, maxChunk
	if lowMemory {
		count, size = 8, 1<<20
	}
	b := &Budget{size: size, free: make(chan []byte, count)}
	for range count {
		b.free <- nil
	}
	return b
}

// take returns a free buffer, or nil. It never blocks, since the reader that holds the buffers
// may be waiting for us.
func (b *Budget) take() []byte {
	select {
	case buf := <-b.free:
		if buf == nil {
			buf = make([]byte, b.size)
		}
		return buf
	default:
		return nil
	}
}

// Open is blob.Open, for a blob of the given size.
func (b *Budget) Open(ctx context.Context, blob unpack.RangeBlob, offset, size int64) (io.ReadCloser, error) {
	stream, err := blob.Open(ctx, offset)
	if err != nil || size-offset < minRest {
		return stream, err
	}
	r := &reader{ctx: ctx, budget: b, blob: blob, size: size, at: offset, stream: stream}
	r.ahead, r.cancel = context.WithCancel(ctx)
	return r, nil
}

type reader struct {
	ctx      context.Context
	budget   *Budget
	blob     unpack.RangeBlob
	size, at int64

	stream     io.ReadCloser // positioned at r.at; nil while reading from chunks
	waited     time.Duration
	got        int64
	rate       float64 // of the stream, when it was found slow
	noGain     int     // chunks in a row that were no faster together
	streamOnly bool    // chunks were tried, and did not help

	ahead  context.Context
	cancel context.CancelFunc
	chunks []*chunk // contiguous, in order
}

type chunk struct {
	unpack.Span
	buf  []byte
	done chan struct{}
	took time.Duration
	err  error
}

func (r *reader) Read(p []byte) (int, error) {
	switch {
	case r.at == r.size:
		return 0, io.EOF
	case len(r.chunks) == 0:
		return r.readStream(p)
	case r.at < r.chunks[0].Offset:
		return r.readStream(p[:min(int64(len(p)), r.chunks[0].Offset-r.at)])
	}
	c := r.chunks[0]
	<-c.done
	if errors.Is(c.err, unpack.ErrNoRanges) {
		r.dropChunks()
		return r.readStream(p)
	}
	if c.err != nil {
		return 0, c.err
	}
	r.closeStream()
	n := copy(p, c.buf[r.at-c.Offset:c.Length])
	if r.at += int64(n); r.at == c.Offset+c.Length {
		r.finish(c)
	}
	return n, nil
}

func (r *reader) readStream(p []byte) (n int, err error) {
	if r.stream == nil {
		stream, err := r.blob.Open(r.ctx, r.at)
		if err != nil {
			return 0, err
		}
		r.stream = stream
	}
	start := time.Now()
	n, err = r.stream.Read(p)
	r.at += int64(n)
	r.got += int64(n)
	if r.waited += time.Since(start); r.waited < sample {
		return n, err
	}
	rate := float64(r.got) / r.waited.Seconds()
	r.got, r.waited = 0, 0
	if err == nil && !r.streamOnly && len(r.chunks) == 0 && rate > slowRate && rate < fastRate && r.size-r.at >= minRest {
		// The stream reads the first chunk's worth itself, while the other connections open.
		r.rate = rate
		r.fetchFrom(r.at+r.chunkSize(), r.budget.take())
	}
	return n, err
}

func (r *reader) chunkSize() int64 {
	return min(max(int64(r.rate*chunkTime.Seconds()), minChunk), int64(r.budget.size))
}

// fetchFrom starts fetching a chunk into buf, and further chunks while the budget has free buffers.
func (r *reader) fetchFrom(offset int64, buf []byte) {
	for ; buf != nil; buf = r.budget.take() {
		if r.streamOnly || offset == r.size {
			r.budget.free <- buf
			return
		}
		c := &chunk{Span: unpack.Span{Offset: offset, Length: min(r.chunkSize(), r.size-offset)}, buf: buf, done: make(chan struct{})}
		r.chunks = append(r.chunks, c)
		offset += c.Length
		go c.fetch(r.ahead, r.blob)
		if offset == r.size || len(r.chunks) == maxWidth {
			return
		}
	}
}

func (c *chunk) fetch(ctx context.Context, blob unpack.RangeBlob) {
	defer close(c.done)
	start := time.Now()
	body, err := blob.OpenSpans(ctx, []unpack.Span{c.Span})
	if err == nil {
		_, err = io.ReadFull(body, c.buf[:c.Length])
		err = errors.Join(err, body.Close())
	}
	c.took, c.err = time.Since(start), err
}

// finish reuses a consumed chunk's buffer for the next chunk. If it went back to the budget, a layer that is
// needed later could take it.
func (r *reader) finish(c *chunk) {
	last := r.chunks[len(r.chunks)-1]
	together := float64(c.Length) / c.took.Seconds() * float64(len(r.chunks))
	// Fewer than four chunks do not measure the link: other layers may hold the remaining buffers.
	if together > 1.3*r.rate || len(r.chunks) < 4 {
		r.noGain = 0
	} else if r.noGain++; r.noGain >= maxWidth/2 {
		r.streamOnly = true
	}
	r.chunks = r.chunks[1:]
	r.fetchFrom(last.Offset+last.Length, c.buf)
}

func (r *reader) dropChunks() {
	r.streamOnly = true
	r.cancel()
	for _, c := range r.chunks {
		<-c.done
		r.budget.free <- c.buf
	}
	r.chunks = nil
}

func (r *reader) closeStream() {
	if r.stream != nil {
		_ = r.stream.Close()
		r.stream = nil
	}
}

func (r *reader) Close() error {
	r.dropChunks()
	r.closeStream()
	return nil
}
