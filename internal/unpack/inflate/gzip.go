// Package inflate reads gzip streams, about twice as fast as the libraries do.
//
// It is plain, memory-safe Go. Its buffers are arrays of fixed size and its
// indexes are masked, so the compiler can prove most bounds checks away. It
// accepts exactly the streams that compress/gzip accepts, and is fuzzed
// against that.
package inflate

import (
	"compress/gzip"
	"encoding/binary"
	"hash/crc32"
	"io"
)

// Reader decompresses a gzip stream of one or more members (RFC 1952). It
// reads ahead, and its source's errors pass through unchanged.
type Reader struct {
	decoder
	ready    []byte
	err      error
	members  int
	inMember bool
	crc      uint32
	size     uint32
}

// NewReader does not read from source yet.
func NewReader(source io.Reader) *Reader {
	z := new(Reader)
	z.source = source
	return z
}

func (z *Reader) Read(p []byte) (int, error) {
	for len(z.ready) == 0 {
		if z.err != nil {
			return 0, z.err
		}
		z.err = z.advance()
	}
	n := copy(p, z.ready)
	z.ready = z.ready[n:]
	return n, nil
}

func (z *Reader) advance() (err error) {
	switch {
	case !z.inMember:
		if z.fill(); z.members > 0 && z.pos == z.end {
			return z.sourceErr
		}
		z.restart()
		z.members, z.inMember, z.crc, z.size = z.members+1, true, 0, 0
		return z.readHeader()
	case z.state == finished:
		z.inMember = false
		return z.readTrailer()
	}
	z.ready, err = z.decode()
	z.crc, z.size = crc32.Update(z.crc, crc32.IEEETable, z.ready), z.size+uint32(len(z.ready))
	return err
}

const (
	hasHeaderCRC = 1 << (iota + 1)
	hasExtraField
	hasName
	hasComment

	// maxString is compress/gzip's limit on a name or a comment.
	maxString = 512
)

func (z *Reader) readHeader() error {
	head := z.headerBytes(10)
	if string(head[:3]) != "\x1f\x8b\x08" {
		return z.failure(gzip.ErrHeader)
	}
	flags := head[3]
	if flags&hasExtraField != 0 {
		for n := int(binary.LittleEndian.Uint16(z.headerBytes(2))); n > 0; n -= maxString {
			z.headerBytes(min(n, maxString))
		}
	}
	for _, flag := range []byte{hasName, hasComment} {
		for n := 1; flags&flag != 0 && z.headerBytes(1)[0] != 0; n++ {
			if n == maxString {
				return z.failure(gzip.ErrHeader)
			}
		}
	}
	if want := uint16(z.crc); flags&hasHeaderCRC != 0 && binary.LittleEndian.Uint16(z.headerBytes(2)) != want {
		return z.failure(gzip.ErrHeader)
	}
	z.crc = 0
	return z.failure(nil)
}

func (z *Reader) headerBytes(n int) []byte {
	b := z.bytes(n)
	z.crc = crc32.Update(z.crc, crc32.IEEETable, b)
	return b
}

func (z *Reader) readTrailer() error {
	if b := z.bytes(8); binary.LittleEndian.Uint32(b) != z.crc || binary.LittleEndian.Uint32(b[4:]) != z.size {
		return z.failure(gzip.ErrChecksum)
	}
	return z.failure(nil)
}
