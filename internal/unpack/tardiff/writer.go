package tardiff

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/klauspost/compress/zstd"
)

// writer writes operations. Its first error sticks, and close reports it.
type writer struct {
	encoder *zstd.Encoder
	ops     *bufio.Writer
	// path is the source that the reader has open, and position its place there.
	path     string
	position int
}

func newWriter(to io.Writer) (*writer, error) {
	if _, err := io.WriteString(to, magic1); err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(UsualMemory))
	return &writer{encoder: encoder, ops: bufio.NewWriterSize(encoder, 1<<20)}, err
}

func (w *writer) close() error {
	if err := w.ops.Flush(); err != nil {
		return err
	}
	return w.encoder.Close()
}

func (w *writer) op(code byte, n int) {
	_, _ = w.ops.Write(binary.AppendUvarint(append(w.ops.AvailableBuffer(), code), uint64(n)))
}

func (w *writer) data(p []byte) {
	if len(p) > 0 {
		w.op(opData, len(p))
		_, _ = w.ops.Write(p)
	}
}

func (w *writer) moveTo(path string, position int) {
	if path != w.path {
		w.op(opOpen, len(path))
		_, _ = w.ops.WriteString(path)
		w.path, w.position = path, 0
	}
	if position != w.position {
		w.op(opSeek, position)
		w.position = position
	}
}

func (w *writer) copy(n int) {
	if n > 0 {
		w.op(opCopy, n)
		w.position += n
	}
}

func (w *writer) add(now, before []byte) {
	if len(now) > 0 {
		w.op(opAdd, len(now))
		for i, b := range now {
			_ = w.ops.WriteByte(b - before[i])
		}
		w.position += len(now)
	}
}

// minCopy is the shortest run of equal bytes that is copied. A shorter one costs less as zeros in an opAdd.
const minCopy = 256

// similar writes now as a difference from before, which is the source's bytes at the reader's position.
func (w *writer) similar(now, before []byte) {
	written := 0
	for at := 0; at < len(now); at++ {
		equal := commonPrefix(now[at:], before[at:])
		if equal >= minCopy || at == written && at+equal == len(now) {
			w.add(now[written:at], before[written:])
			w.copy(equal)
			written = at + equal
		}
		at += equal
	}
	w.add(now[written:], before[written:])
}
