package inflate

import (
	"encoding/binary"
	"errors"
	"slices"
)

// ErrCorrupt means that the compressed data is not valid DEFLATE.
var ErrCorrupt = errors.New("gzip: corrupt data")

const (
	window  = 32 << 10
	outSize = 1 << 18
	outMask = outSize - 1
	// outLimit leaves room for what one round of decodeSymbols writes.
	outLimit = outSize - 512
)

type state int

const (
	betweenBlocks state = iota
	inStored
	inCoded
	finished
)

// decoder inflates one DEFLATE stream (RFC 1951).
type decoder struct {
	input
	state     state
	lastBlock bool
	stored    uint
	// fixed says that the tables hold the fixed codes.
	fixed bool
	// out[:written] is the latest output, of which the last window counts as history.
	written            uint
	lengths, distances table
	out                [outSize + 16]byte
}

func (d *decoder) restart() { d.state, d.written = betweenBlocks, 0 }

// decode returns some more output, which is good until the next call.
func (d *decoder) decode() ([]byte, error) {
	if d.written >= outLimit {
		d.written = uint(copy(d.out[:], d.out[d.written-window:d.written]))
	}
	start := d.written
	var err error
	switch d.fill(); d.state {
	case inStored:
		d.copyStored()
	case inCoded:
		err = d.decodeSymbols()
	default:
		err = d.readBlockHeader()
	}
	if err = d.failure(err); err != nil {
		return nil, err
	}
	return d.out[start:d.written], nil
}

func (d *decoder) endBlock() {
	if d.state = betweenBlocks; d.lastBlock {
		d.state = finished
	}
}

func (d *decoder) copyStored() {
	// Take at least one byte. If the input has ended, failure then notices that.
	n := min(d.stored, max(d.end-d.pos, 1), outLimit-d.written)
	copy(d.out[d.written:], d.in[d.pos:][:n])
	d.pos, d.written, d.stored = d.pos+n, d.written+n, d.stored-n
	if d.stored == 0 {
		d.endBlock()
	}
}

var fixedLengths = slices.Concat(slices.Repeat([]uint8{8}, 144), slices.Repeat([]uint8{9}, 112),
	slices.Repeat([]uint8{7}, 24), slices.Repeat([]uint8{8}, 8), slices.Repeat([]uint8{5}, 32))

func (d *decoder) readBlockHeader() error {
	d.lastBlock = d.take(1) == 1
	switch d.take(2) {
	case 0:
		b := d.bytes(4)
		d.state, d.stored = inStored, uint(binary.LittleEndian.Uint16(b))
		if binary.LittleEndian.Uint16(b[2:]) == ^uint16(d.stored) {
			return nil
		}
	case 1:
		// Reuse the tables if possible: such a block can be ten bits long, and building them takes far longer.
		if d.state = inCoded; d.fixed {
			return nil
		}
		d.fixed = true
		return d.useCodes(fixedLengths, len(lengthSymbols))
	case 2:
		d.fixed = false
		return d.readCodes()
	}
	return ErrCorrupt
}

// useCodes takes the code lengths of both alphabets, which divide at split.
func (d *decoder) useCodes(lengths []uint8, split int) error {
	if !d.lengths.build(lengths[:split], lengthSymbols[:], lengthBits) ||
		!d.distances.build(lengths[split:], distanceSymbols[:], distanceBits) {
		return ErrCorrupt
	}
	d.lengths.pairLiterals()
	d.state = inCoded
	return nil
}

var headerOrder = [...]int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}

func (d *decoder) readCodes() error {
	literals, distances, headers := int(d.take(5))+257, int(d.take(5))+1, d.take(4)+4
	var headerLengths [len(headerOrder)]uint8
	for _, symbol := range headerOrder[:headers] {
		headerLengths[symbol] = uint8(d.take(3))
	}
	// Borrow the distance table, which is unused until this header is read.
	header := &d.distances
	if literals > 286 || distances > 30 || !header.build(headerLengths[:], headerSymbols[:], headerBits) {
		return ErrCorrupt
	}
	lengths := make([]uint8, 0, 512)
	for len(lengths) < literals+distances {
		e := header[d.peek()&(1<<headerBits-1)]
		d.take(e.width())
		length, times := uint8(e.value()), uint(1)
		switch {
		case e == invalid, length == 16 && len(lengths) == 0:
			return ErrCorrupt
		case length == 16:
			length, times = lengths[len(lengths)-1], 3+d.take(2)
		case length == 17:
			length, times = 0, 3+d.take(3)
		case length == 18:
			length, times = 0, 11+d.take(7)
		}
		for range times {
			lengths = append(lengths, length)
		}
	}
	if len(lengths) > literals+distances {
		return ErrCorrupt
	}
	return d.useCodes(lengths, literals)
}
