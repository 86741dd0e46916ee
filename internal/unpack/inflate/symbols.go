package inflate

import "encoding/binary"

// decodeSymbols runs until the block, the input or the room for output ends.
// Nearly all the time is spent here. It makes no call that is not inlined, so
// that its variables stay in registers.
func (d *decoder) decodeSymbols() error {
	// One iteration reads less than 32 bytes ahead. If the source has ended, run until the position is
	// certainly past the end.
	inLimit := d.end - 32
	if d.sourceErr != nil {
		inLimit = d.end + 16
	}
	out := d.written
	bits, count, pos := d.refill(d.bits, d.count, d.pos)
	e := d.lengths[bits&(1<<lengthBits-1)]
	for pos < inLimit && out < outLimit {
		// Here bits holds at least 56 bits, and e is the table entry for them.
		if e&literal != 0 {
			bits, count, out, e = d.putLiterals(bits, count, out, e)
			if e&literal != 0 {
				bits, count, out, e = d.putLiterals(bits, count, out, e)
				if e&literal != 0 {
					bits, count, out, e = d.putLiterals(bits, count, out, e)
					bits, count, pos = d.refill(bits, count, pos)
					continue
				}
			}
			bits, count, pos = d.refill(bits, count, pos)
		}

		bits, count = bits>>e.width(), count-e.width()
		length := e.value()
		if e&(subtable|stop|hasExtra) != 0 {
			if e&subtable != 0 {
				e = d.lengths[(length+uint(bits)&(1<<(maxCode-lengthBits)-1))&tableMask]
				if e&literal != 0 {
					bits, count, out, e = d.putLiterals(bits, count, out, e)
					bits, count, pos = d.refill(bits, count, pos)
					continue
				}
				bits, count = bits>>e.width(), count-e.width()
			}
			if e&stop != 0 {
				d.bits, d.count, d.pos, d.written = bits, count, pos, out
				return d.stopAt(e)
			}
			length = e.value() + uint(bits)&(1<<e.extra()-1)
			bits, count = bits>>e.extra(), count-e.extra()
		}

		e = d.distances[bits&(1<<distanceBits-1)]
		if e&subtable != 0 {
			bits, count = bits>>distanceBits, count-distanceBits
			e = d.distances[(e.value()+uint(bits)&(1<<(maxCode-distanceBits)-1))&tableMask]
		}
		bits >>= e.width()
		distance := e.value() + uint(bits)&(1<<e.extra()-1)
		bits, count = bits>>e.extra(), count-e.width()-e.extra()
		if e&stop != 0 || distance > out {
			d.count, d.pos = count, pos
			return ErrCorrupt
		}

		// Look up the next entry before the copy, so that the CPU can overlap the two.
		bits, count, pos = d.refill(bits, count, pos)
		e = d.lengths[bits&(1<<lengthBits-1)]
		end := out + length
		d.copyMatch(out, end, distance)
		out = end
	}
	d.bits, d.count, d.pos, d.written = bits, count, pos, out
	return nil
}

// putLiterals writes one or two literals, and looks up the next entry.
func (d *decoder) putLiterals(bits uint64, count, out uint, e entry) (uint64, uint, uint, entry) {
	at := out & outMask
	binary.LittleEndian.PutUint16(d.out[at:at+2], uint16(e>>16))
	bits >>= e & 63
	return bits, count - uint(e&63), out + uint(e>>8&3), d.lengths[bits&(1<<lengthBits-1)]
}

// copyMatch copies 16 bytes at a time, and so may write past end. If the match overlaps itself,
// only the first distance bytes of each copy are right. But the repeated pattern is then twice
// as long, so the distance can double.
func (d *decoder) copyMatch(out, end, distance uint) {
	for {
		*(*[16]byte)(d.out[out&outMask:]) = [16]byte(d.out[(out-distance)&outMask:])
		if out += min(distance, 16); out >= end {
			return
		}
		if distance < 16 {
			distance *= 2
		}
	}
}

func (d *decoder) stopAt(e entry) error {
	if e.value() != 0 {
		return ErrCorrupt
	}
	d.endBlock()
	return nil
}
