package inflate

import (
	"encoding/binary"
	"io"
)

const (
	inSize = 1 << 16
	inMask = inSize - 1
	// lookahead is more than the header of any block takes.
	lookahead = 1 << 10
)

// input reads bits, lowest first. A read past the end of the source returns stale bytes, and failure detects
// it afterwards. So the hot loop needs no check for the end.
type input struct {
	source    io.Reader
	sourceErr error
	// pos and end are the next byte of in, and the end of the source's data there.
	pos, end uint
	// bits holds count bits that were read from before pos. Its higher bits are either zero or
	// the bits that come next.
	bits  uint64
	count uint
	in    [inSize + 8]byte
}

// refill tops the bits up to at least 56, without a branch.
func (i *input) refill(bits uint64, count, pos uint) (uint64, uint, uint) {
	at := pos & inMask
	bits |= binary.LittleEndian.Uint64(i.in[at:at+8]) << (count & 63)
	return bits, count | 56, pos + 7 - count>>3&7
}

func (i *input) peek() uint64 {
	i.bits, i.count, i.pos = i.refill(i.bits, i.count, i.pos)
	return i.bits
}

func (i *input) take(n uint) uint {
	value := uint(i.peek() & (1<<n - 1))
	i.bits, i.count = i.bits>>n, i.count-n
	return value
}

// unread returns the whole bytes in bits to the buffer.
func (i *input) unread() {
	i.pos, i.count = i.pos-i.count/8, i.count%8
	i.bits &= 1<<i.count - 1
}

// fill buffers at least lookahead bytes, unless the source ends before that.
func (i *input) fill() {
	i.unread()
	if i.sourceErr != nil || i.pos+lookahead <= i.end {
		return
	}
	i.pos, i.end = 0, uint(copy(i.in[:], i.in[i.pos:i.end]))
	for i.end < lookahead && i.sourceErr == nil {
		var n int
		// Leave lookahead bytes free, so that a read past the end stays inside the buffer.
		n, i.sourceErr = i.source.Read(i.in[i.end : inSize-lookahead])
		i.end += uint(n)
	}
}

// bytes skips to the next byte boundary, and returns the next n bytes. n must be at most lookahead.
func (i *input) bytes(n int) []byte {
	i.fill()
	i.bits, i.count = 0, 0
	from := min(i.pos, i.end)
	i.pos += uint(n)
	return i.in[from:][:n]
}

// failure returns err. If the input ran out, it returns that error instead, since it is the real cause.
func (i *input) failure(err error) error {
	switch {
	case i.pos-i.count/8 <= i.end:
		return err
	case i.sourceErr == io.EOF: //nolint:errorlint // A wrapped EOF is a failure of the source.
		return io.ErrUnexpectedEOF
	}
	return i.sourceErr
}
