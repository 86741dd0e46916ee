package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// maxRanges keeps the Range header well within what servers take.
const maxRanges = 64

var errNotInResponse = errors.New("the server sent another range than was asked for")

// request asks for as many spans as the endpoint takes, and learns how many
// that is: several, one, or only the whole blob.
func (d *download) request(e *endpoint) (*response, error) {
	spans := d.spans[:min(len(d.spans), maxRanges)]
	if e.oneRange.Load() {
		spans = spans[:1]
	}
	if e.noRanges.Load() && d.mustRange {
		return nil, unpack.ErrNoRanges
	}
	header := http.Header{}
	ranged := spans[0].Length < d.desc.Size && !d.rangeRefused
	if ranged {
		header.Set("Range", rangeHeader(spans))
	}
	resp, err := d.route.redirects[e].request(d.ctx, e.get("blobs/"+d.desc.Digest.String(), header))
	refused, ignored := refusesRange(status(err)), err == nil && resp.StatusCode != http.StatusPartialContent
	if ranged && (refused || ignored) && (refused || d.mustRange) {
		if ignored {
			_ = resp.Body.Close()
		}
		if len(spans) > 1 {
			e.oneRange.Store(true)
		} else {
			e.noRanges.Store(true)
			d.rangeRefused = true
		}
		return d.request(e)
	}
	if err != nil {
		return nil, err
	}
	r := &response{blob: d.blob, closer: resp.Body, body: d.repo.meter(d.ctx, resp.Body), multiple: len(spans) > 1}
	if err := r.begin(resp); err != nil {
		r.close(false)
		return nil, err
	}
	if r.multiple && !ignored && r.parts == nil && r.end < spans[1].Offset {
		e.oneRange.Store(true) // it served the first and dropped the rest
	}
	return r, nil
}

func refusesRange(code int) bool {
	return code == http.StatusRequestedRangeNotSatisfiable || code == http.StatusBadRequest || code == http.StatusNotImplemented
}

func rangeHeader(spans []unpack.Span) string {
	ranges := make([]string, len(spans))
	for i, s := range spans {
		ranges[i] = fmt.Sprintf("%d-%d", s.Offset, s.Offset+s.Length-1)
	}
	return "bytes=" + strings.Join(ranges, ",")
}

// response is a series of parts of a blob. A whole blob is one part, and a
// server is free to merge the ranges that it was asked for.
type response struct {
	blob
	closer   io.Closer
	body     io.Reader
	multiple bool // several ranges were asked for
	parts    *multipart.Reader

	part    io.Reader
	at, end int64 // of part, in the blob
	err     error
}

func (r *response) begin(resp *http.Response) error {
	kind, params, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	switch {
	case resp.StatusCode != http.StatusPartialContent:
		if resp.ContentLength != r.desc.Size && isWebPage(resp) {
			return fmt.Errorf("%s %w", resp.Request.URL.Host, errWebPage)
		}
		if resp.ContentLength != r.desc.Size && resp.ContentLength >= 0 {
			return blameDownload(oci.WrongSize(r.desc, resp.ContentLength))
		}
		r.part, r.end = r.body, r.desc.Size
		return nil
	case kind == "multipart/byteranges":
		r.parts = multipart.NewReader(r.body, params["boundary"])
		return nil
	}
	return r.enter(r.body, resp.Header.Get("Content-Range"))
}

func (r *response) enter(part io.Reader, contentRange string) error {
	var first, last int64
	var total string
	if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%s", &first, &last, &total); err != nil || first < 0 || last < first {
		return fmt.Errorf("the server sent the malformed range %.60q", contentRange)
	}
	if size, err := strconv.ParseInt(total, 10, 64); err == nil && size != r.desc.Size {
		return blameDownload(oci.WrongSize(r.desc, size))
	}
	r.part, r.at, r.end = part, first, min(last, r.desc.Size-1)+1
	return nil
}

// readAt moves forward only, and keeps its first error.
func (r *response) readAt(p []byte, offset int64) (n int, err error) {
	if r.err == nil {
		r.err = r.seek(offset)
	}
	if r.err == nil {
		n, r.err = r.part.Read(p[:min(int64(len(p)), r.end-r.at)])
		if r.at += int64(n); r.at == r.end {
			r.err = nil
		}
	}
	if r.err == io.EOF { //nolint:errorlint // a reader's own end is never wrapped
		r.err = io.ErrUnexpectedEOF
	}
	return n, r.err
}

func (r *response) seek(offset int64) error {
	for skipped := 0; offset >= r.end; skipped++ {
		if r.parts == nil || skipped > maxRanges {
			return errNotInResponse
		}
		part, err := r.parts.NextRawPart()
		if err == io.EOF { // a wrapped io.EOF means a broken connection
			return errNotInResponse
		}
		if err != nil {
			return err
		}
		if err := r.enter(part, part.Header.Get("Content-Range")); err != nil {
			return err
		}
	}
	if offset < r.at {
		return errNotInResponse
	}
	if offset == r.at {
		return nil
	}
	n, err := io.CopyN(io.Discard, r.part, offset-r.at)
	r.at += n
	return err
}

// close keeps the connection for reuse if only the closing boundary is left.
func (r *response) close(finished bool) {
	if r.parts != nil && (finished || errors.Is(r.err, errNotInResponse)) {
		_, _ = io.CopyN(io.Discard, r.body, 1<<10)
	}
	_ = r.closer.Close()
}

// meter counts the bytes that come over the network, and enforces the rate limit.
func (r *Repository) meter(ctx context.Context, body io.Reader) io.Reader {
	return oci.ReaderFunc(func(p []byte) (int, error) {
		if r.limiter != nil {
			p = p[:min(len(p), r.limiter.Burst())]
		}
		n, err := body.Read(p)
		r.fetched.Add(int64(n))
		if r.limiter != nil {
			err = cmp.Or(sleep(ctx, r.limiter.ReserveN(time.Now(), n).Delay()), err)
		}
		return n, err
	})
}
