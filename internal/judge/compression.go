package judge

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/anchore/go-lzo"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz/lzma"
)

// maxWindow is the dictionary size of xz -9.
const maxWindow = 64 << 20

// decompress returns the content of a stream in any format that the kernel unpacks, or nil.
func decompress(r *bufio.Reader) io.ReadCloser {
	var content io.Reader
	var err error
	switch magic, _ := r.Peek(len(lzopMagic)); {
	case hasMagic(magic, 0, "\x1f\x8b"):
		var z *gzip.Reader
		if z, err = gzip.NewReader(r); err == nil {
			return z
		}
	case hasMagic(magic, 0, "\x28\xb5\x2f\xfd") || hasMagic(magic, 1, "\x2a\x4d\x18"):
		var z *zstd.Decoder
		if z, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow)); err == nil {
			return z.IOReadCloser()
		}
	case hasMagic(magic, 0, "\xfd7zXZ\x00"):
		content, err = xz.NewReader(r, maxWindow)
	case hasMagic(magic, 0, "\x5d\x00\x00"):
		content, err = lzma.ReaderConfig{DictCap: maxWindow}.NewReader(r)
	case hasMagic(magic, 0, "BZh"):
		content = bzip2.NewReader(r)
	case hasMagic(magic, 0, "\x02\x21\x4c\x18"):
		content = lz4.NewReader(r)
	case hasMagic(magic, 0, lzopMagic):
		content, err = newLzopReader(r)
	}
	if content == nil || err != nil {
		return nil
	}
	return io.NopCloser(content)
}

const (
	lzopMagic    = "\x89LZO\x00\r\n\x1a\n"
	maxLzopBlock = 256 << 10
)

// lzopReader reads lzop's framing, which the LZO library leaves to its caller.
type lzopReader struct {
	source *bufio.Reader
	// The number of checksum bytes on every block, and the additional ones on a compressed block.
	sums, packedSums int
	block            bytes.Reader
	ended            bool
}

func newLzopReader(r *bufio.Reader) (io.Reader, error) {
	const flagsAt, nameLengthAt, headerSum = 17, 33, 4
	header, err := r.Peek(nameLengthAt + 1)
	if err != nil {
		return nil, err
	}
	flags := binary.BigEndian.Uint32(header[flagsAt:])
	_, err = r.Discard(len(header) + int(header[nameLengthAt]) + headerSum)
	return &lzopReader{source: r, sums: 4 * bits.OnesCount32(flags&0x101), packedSums: 4 * bits.OnesCount32(flags&0x202)}, err
}

func (l *lzopReader) Read(p []byte) (int, error) {
	if l.block.Len() == 0 && !l.ended {
		if err := l.nextBlock(); err != nil {
			return 0, errors.Join(io.ErrUnexpectedEOF, err)
		}
	}
	return l.block.Read(p)
}

func (l *lzopReader) nextBlock() error {
	var size, packedSize uint32
	if err := binary.Read(l.source, binary.BigEndian, &size); err != nil || size == 0 {
		l.ended = err == nil
		return err
	}
	if err := binary.Read(l.source, binary.BigEndian, &packedSize); err != nil || size > maxLzopBlock || packedSize > size {
		return errors.New("bad lzop block")
	}
	sums := l.sums
	if packedSize < size {
		sums += l.packedSums
	}
	packed := make([]byte, sums+int(packedSize))
	if _, err := io.ReadFull(l.source, packed); err != nil || packedSize == size {
		l.block.Reset(packed[sums:])
		return err
	}
	plain := make([]byte, size)
	l.block.Reset(plain)
	_, err := lzo.Decompress(packed[sums:], plain)
	return err
}
