package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/unpack"
)

// Blob returns a blob whose readers resume where they stopped if a connection fails.
func (r *Repository) Blob(desc v1.Descriptor) unpack.RangeBlob {
	return blob{r, desc, r.route(desc.Digest)}
}

type blob struct {
	repo  *Repository
	desc  v1.Descriptor
	route *route
}

func (b blob) Open(ctx context.Context, offset int64) (io.ReadCloser, error) {
	d, err := b.download(ctx, unpack.Span{Offset: offset, Length: b.desc.Size - offset})
	if err != nil {
		return nil, err
	}
	return d, d.connect()
}

func (b blob) OpenSpans(ctx context.Context, spans []unpack.Span) (io.ReadCloser, error) {
	d, err := b.download(ctx, spans...)
	if err != nil {
		return nil, err
	}
	// Any server can send the start of a blob, even without range support.
	d.mustRange = len(d.spans) > 1 || len(d.spans) == 1 && d.spans[0].Offset > 0
	if err := d.connect(); err != nil {
		return nil, err
	}
	// If the server stops serving ranges from here on, the bytes between the spans are skipped.
	d.mustRange = false
	if len(d.spans) > 1 && d.endpoints[0].oneRange.Load() {
		return newPrefetcher(b, d), nil
	}
	return d, nil
}

func (b blob) download(ctx context.Context, spans ...unpack.Span) (*download, error) {
	d := &download{
		blob: b, ctx: ctx,
		endpoints: b.route.order(b.repo.fromChosen()),
		retry:     backoff{patience: b.repo.patience, tries: blobTries},
	}
	for _, s := range spans {
		if s.Offset < 0 || s.Length < 0 || s.Length > b.desc.Size-s.Offset {
			return nil, fmt.Errorf("blob %s has no %d bytes at %d", b.desc.Digest, s.Length, s.Offset)
		}
		if s.Length > 0 {
			d.spans = append(d.spans, s)
		}
	}
	return d, nil
}

// download reads spans of a blob, through as many responses as that takes.
type download struct {
	blob
	ctx       context.Context
	spans     []unpack.Span // what is still to come
	endpoints []*endpoint   // the one in use is first
	retry     backoff
	// With mustRange, a server without ranges is an error. After rangeRefused,
	// requests have no Range header, since the server answered one with an error.
	mustRange, rangeRefused bool

	response  *response
	delivered int64 // by this response
}

func (d *download) connect() error {
	for len(d.spans) > 0 && d.response == nil {
		// The blob store may be gone for good. Ask the registry again, which may redirect to another.
		if d.retry.failures%storeTries == storeTries-1 {
			d.route.forgetRedirects()
		}
		e, err := d.requestAny()
		switch {
		case err != nil:
			if err := d.retry.wait(d.ctx, fmt.Errorf("blob %.19s: %w", d.desc.Digest, err)); err != nil {
				return err
			}
		case d.response == nil:
			return unpack.ErrNoRanges
		default:
			d.use(e)
		}
	}
	return nil
}

// requestAny tries each endpoint. Its error is permanent only if every endpoint's is: a mirror that lacks the
// blob must not stop the retries of a busy registry.
func (d *download) requestAny() (*endpoint, error) {
	var outage error
	e, err := firstToAnswer(d.ctx, d.endpoints, func(e *endpoint) (err error) {
		d.response, err = d.request(e)
		if errors.Is(err, unpack.ErrNoRanges) {
			return nil // this endpoint has answered, so the next is not asked
		}
		if err != nil && !isClassified(err) {
			outage = err
		}
		e.noteSilence(err)
		return err
	})
	if outage != nil && isClassified(err) {
		return nil, outage
	}
	return e, err
}

// use moves an endpoint to the front, for this download and the blob's later ones.
func (d *download) use(e *endpoint) {
	d.route.server.Store(e)
	d.endpoints, d.delivered = toFront(d.endpoints, e), 0
}

func (d *download) Read(p []byte) (int, error) {
	for len(d.spans) > 0 {
		if err := d.connect(); err != nil {
			return 0, err
		}
		next := &d.spans[0]
		n, err := d.response.readAt(p[:min(int64(len(p)), next.Length)], next.Offset)
		d.delivered += int64(n)
		next.Offset += int64(n)
		if next.Length -= int64(n); next.Length == 0 {
			d.spans = d.spans[1:]
		}
		if n > 0 || err == nil {
			return n, nil // the next read returns any error again
		}
		if err := d.reconnectAfter(err); err != nil {
			return 0, err
		}
	}
	return 0, io.EOF
}

// reconnectAfter ends the response, and waits if it failed. The next read connects.
func (d *download) reconnectAfter(err error) error {
	e, multiple := d.endpoints[0], d.response.multiple
	_ = d.Close()
	e.noteSilence(err)
	if errors.Is(err, errNotInResponse) && (d.delivered > 0 || multiple) {
		if d.delivered == 0 {
			e.oneRange.Store(true)
		}
		d.retry.reset()
		return nil
	}
	// Reset the retries only after real progress, or a few bytes before each stall would keep a
	// pull alive for ever.
	if d.delivered >= minProgress || d.delivered >= 1<<10 && !errors.Is(err, errStalled) {
		d.retry.reset()
	} else {
		d.endpoints = slices.Concat(d.endpoints[1:], d.endpoints[:1])
	}
	return d.retry.wait(d.ctx, fmt.Errorf("blob %.19s, at byte %d: %w", d.desc.Digest, d.spans[0].Offset, e.explain(d.ctx, err)))
}

func (d *download) Close() error {
	if d.response != nil {
		d.response.close(len(d.spans) == 0)
		d.response = nil
	}
	return nil
}
