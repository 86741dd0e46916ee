package registry

import (
	"context"
	"errors"
	"io"

	"github.com/osupgrade/osupgrade/internal/unpack"
)

// lookahead is how many requests a prefetcher has under way.
const lookahead = 8

// prefetcher reads many spans from a server that takes one range at a time. It asks
// for the next ones early, or each would cost a round trip. Their bytes wait in
// the sockets.
type prefetcher struct {
	blob
	ctx     context.Context
	cancel  context.CancelFunc
	current *download
	asked   []chan connected
	unasked []unpack.Span
}

type connected struct {
	download *download
	err      error
}

// newPrefetcher takes over a download that has a response for its first span.
func newPrefetcher(b blob, first *download) *prefetcher {
	r := &prefetcher{blob: b, current: first, unasked: first.spans[1:]}
	r.ctx, r.cancel = context.WithCancel(first.ctx)
	first.spans = first.spans[:1]
	return r
}

func (r *prefetcher) askAhead() {
	for ; len(r.asked) < lookahead && len(r.unasked) > 0; r.unasked = r.unasked[1:] {
		span, answer := r.unasked[0], make(chan connected, 1)
		r.asked = append(r.asked, answer)
		go func() {
			d, err := r.download(r.ctx, span)
			if err == nil {
				err = d.connect()
			}
			answer <- connected{d, err}
		}()
	}
}

func (r *prefetcher) Read(p []byte) (int, error) {
	for {
		r.askAhead()
		n, err := r.current.Read(p)
		if !errors.Is(err, io.EOF) || isClassified(err) || len(r.asked) == 0 {
			return n, err
		}
		_ = r.current.Close()
		next := <-r.asked[0]
		if next.err != nil {
			r.asked[0] <- next // for the next read, and for Close
			return 0, next.err
		}
		r.current, r.asked = next.download, r.asked[1:]
	}
}

func (r *prefetcher) Close() error {
	_ = r.current.Close()
	r.cancel()
	for _, answer := range r.asked {
		if next := <-answer; next.err == nil {
			_ = next.download.Close()
		}
	}
	r.asked, r.unasked = nil, nil
	return nil
}
