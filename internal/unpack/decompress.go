package unpack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/inflate"
)

// usualWindow is the largest zstd window that any builder uses by default.
const usualWindow = 8 << 20

type compression int

const (
	plain compression = iota
	gzipped
	zstandard
)

// detectCompression goes by content, since media types are often wrong.
func detectCompression(head []byte) (compression, error) {
	for name, magic := range map[string]string{"xz": "\xfd7zXZ\x00", "bzip2": "BZh91AY&SY"} {
		if bytes.HasPrefix(head, []byte(magic)) {
			return plain, malformed(fmt.Errorf("it is compressed with %s, not gzip or zstd", name))
		}
	}
	skippableFrame := len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18"
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		return gzipped, nil
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")), skippableFrame:
		return zstandard, nil
	}
	return plain, nil
}

// decompress returns the tar in a blob that starts with head.
func (j *job) decompress(ctx context.Context, blob io.Reader, c compression, head []byte) (_ io.Reader, release func(), _ error) {
	switch c {
	case gzipped:
		return inflate.NewReader(blob), func() {}, nil
	case zstandard:
		// Reserve memory for the window, so that layers with large windows run one at a time.
		cost := int64(min(max(windowOf(head), usualWindow), uint64(j.budget.windows)))
		if err := j.windows.Acquire(ctx, cost); err != nil {
			return nil, nil, err
		}
		z := j.decoders.open(blob)
		return z, func() { z.release(); j.windows.Release(cost) }, nil
	}
	return blob, func() {}, nil
}

func windowOf(head []byte) uint64 {
	var frame zstd.Header
	if frame.Decode(head) == nil && frame.SingleSegment {
		return frame.FrameContentSize
	}
	return frame.WindowSize
}

// idleDecoders keeps a job's decoders, to reuse their window buffers. A sync.Pool would allocate more of them
// than are in use at once. A nil idleDecoders keeps none.
type idleDecoders chan *zstd.Decoder

func (idle idleDecoders) open(r io.Reader) zstdReader {
	z := zstdReader{idle: idle}
	select {
	case z.decoder = <-idle:
	default:
		// Valid options cannot fail. With a concurrency of one there is no
		// goroutine to stop, and no buffer but the window.
		z.decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow))
	}
	z.reset(r)
	return z
}

var errLargeWindow = pastLimit("the zstd window is over %s: compress without --long", text.Bytes(maxWindow))

type zstdReader struct {
	decoder *zstd.Decoder
	idle    idleDecoders
}

func (z zstdReader) reset(r io.Reader) {
	// The wrapper hides a bytes.Buffer, which the decoder would expand all at
	// once. Only a closed decoder fails to reset.
	_ = z.decoder.Reset(struct{ io.Reader }{r})
}

func (z zstdReader) Read(p []byte) (int, error) {
	n, err := z.decoder.Read(p)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = errLargeWindow
	}
	return n, err
}

func (z zstdReader) release() {
	_ = z.decoder.Reset(nil)
	select {
	case z.idle <- z.decoder:
	default:
	}
}
