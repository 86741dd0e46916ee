package unpack

import (
	"context"
	"io"
	"sync"
)

const blockSize = 256 << 10

type block [blockSize]byte

var blocks = sync.Pool{New: func() any { return new(block) }}

// chunk is the filled part of a block, and the error that followed it.
type chunk struct {
	block *block
	data  []byte
	err   error
}

// hashingReader reads ahead on one goroutine and hashes on another, so that neither
// holds up its reader. When Read returns io.EOF the hash is complete.
type hashingReader struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	hashed  chan chunk
	current chunk
}

// newHashingReader holds at most 2*depth+3 blocks.
func newHashingReader(ctx context.Context, source io.Reader, hash io.Writer, depth int) *hashingReader {
	r := &hashingReader{hashed: make(chan chunk, depth)}
	r.ctx, r.cancel = context.WithCancel(ctx)
	filled := make(chan chunk, depth)
	r.running.Go(func() {
		defer close(filled)
		for more := true; more; {
			p := fill(source)
			more = r.send(filled, p) && p.err == nil
		}
	})
	r.running.Go(func() {
		for p := range filled {
			_, _ = hash.Write(p.data)
			if !r.send(r.hashed, p) {
				return
			}
		}
	})
	return r
}

// fill keeps the source's own error, which io.ReadFull would not.
func fill(source io.Reader) chunk {
	p := chunk{block: blocks.Get().(*block)}
	for len(p.data) < blockSize && p.err == nil {
		var n int
		n, p.err = source.Read(p.block[len(p.data):])
		p.data = p.block[:len(p.data)+n]
	}
	return p
}

func (r *hashingReader) send(to chan<- chunk, p chunk) bool {
	select {
	case to <- p:
		return r.ctx.Err() == nil
	case <-r.ctx.Done():
		return false
	}
}

// peek returns the buffered bytes, and waits for more if there are none.
func (r *hashingReader) peek() ([]byte, error) {
	for len(r.current.data) == 0 {
		if r.current.block != nil {
			blocks.Put(r.current.block)
			r.current.block = nil
		}
		if r.current.err != nil {
			return nil, r.current.err
		}
		select {
		case r.current = <-r.hashed:
		case <-r.ctx.Done():
			return nil, r.ctx.Err()
		}
	}
	return r.current.data, nil
}

func (r *hashingReader) Read(p []byte) (int, error) {
	data, err := r.peek()
	n := copy(p, data)
	r.current.data = r.current.data[n:]
	return n, err
}

// stop returns once the source is no longer being read.
func (r *hashingReader) stop() {
	r.cancel()
	r.running.Wait()
}
