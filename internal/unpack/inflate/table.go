package inflate

import "math/bits"

// An entry of a table says what the next bits mean:
//
//	bits 0-5    how many to consume
//	bits 8-11   how many extra bits follow, or how many literals this is
//	bits 12-15  flags; with none it is a complete length, or a distance
//	bits 16-31  one or two literals, a base value, or the start of a subtable
type entry uint32

const (
	literal  entry = 1 << 15
	subtable entry = 1 << 14
	// stop marks the end of the block. With a value it marks an invalid code.
	stop     entry = 1 << 13
	hasExtra entry = 1 << 12

	invalid = stop | 1<<16
)

func (e entry) width() uint { return uint(e & 63) }
func (e entry) extra() uint { return uint(e >> 8 & 15) }
func (e entry) value() uint { return uint(e >> 16) }

const (
	maxCode = 15
	// The first bits index a table, and longer codes go on in a subtable.
	lengthBits   = 11
	distanceBits = 9
	headerBits   = 7
	// Each subtable serves at least two codes, so the most entries needed are 2^11 + 143 * 2^4.
	tableSize = 1 << 13
	tableMask = tableSize - 1
)

type table [tableSize]entry

// The meanings of the symbols of the three alphabets (RFC 1951, 3.2.5 and 3.2.7).
var lengthSymbols, distanceSymbols, headerSymbols = func() (length [288]entry, distance [32]entry, header [19]entry) {
	for s := range entry(256) {
		length[s] = literal | 1<<8 | s<<16
	}
	for s, base := 0, entry(3); s < 28; s++ {
		extra := entry(max(s/4-1, 0))
		length[257+s], base = hasExtra|extra<<8|base<<16, base+1<<extra
	}
	length[256], length[285], length[286], length[287] = stop, 258<<16, invalid, invalid
	for s, base := 0, entry(1); s < 30; s++ {
		extra := entry(max(s/2-1, 0))
		distance[s], base = extra<<8|base<<16, base+1<<extra
	}
	distance[30], distance[31] = invalid, invalid
	for s := range entry(len(header)) {
		header[s] = s << 16
	}
	return
}()

// build fills the table from the code length of each symbol, and reports
// whether those make a code.
func (t *table) build(lengths []uint8, symbols []entry, root uint) bool {
	var counts, next [maxCode + 1]uint
	for _, n := range lengths {
		counts[n]++
	}
	code := uint(0)
	for n := 1; n <= maxCode; n++ {
		next[n], code = code<<1, code<<1+counts[n]
	}
	// A code must be complete, or empty, or have a single one-bit symbol.
	if single := counts[1] == 1 && code == 1<<(maxCode-1); code != 1<<maxCode && code != 0 && !single {
		return false
	}
	t.spread(0, 1, 1<<root, invalid)
	free, subSize := uint(1)<<root, uint(1)<<(maxCode-root)
	for s, length := range lengths {
		n := uint(length)
		if n == 0 {
			continue
		}
		index := uint(bits.Reverse16(uint16(next[n]))) >> (16 - n)
		next[n]++
		if n <= root {
			t.addShort(index, n, root, symbols[s])
			continue
		}
		first := &t[index&(1<<root-1)]
		if *first&subtable == 0 {
			*first, free = subtable|entry(free)<<16|entry(root), free+subSize
		}
		t.spread(first.value()+index>>root, 1<<(n-root), first.value()+subSize, symbols[s]|entry(n-root))
	}
	return true
}

// addShort enters a code of n bits. A length's extra bits go into the index
// too if they fit, which saves decoding them.
func (t *table) addShort(index, n, root uint, e entry) {
	width := n + e.extra()
	if e&hasExtra == 0 || width > root {
		t.spread(index, 1<<n, 1<<root, e|entry(n))
		return
	}
	for extra := range uint(1) << e.extra() {
		t.spread(index|extra<<n, 1<<width, 1<<root, entry(e.value()+extra)<<16|entry(width))
	}
}

func (t *table) spread(from, step, to uint, e entry) {
	for i := from; i < to; i += step {
		t[i&tableMask] = e
	}
}

// pairLiterals lets one lookup yield two literals where both codes fit. It works from the top down, because it
// reads the second literal's entry, which has the lower index.
func (t *table) pairLiterals() {
	for i := 1<<lengthBits - 1; i >= 0; i-- {
		first := t[i]
		second := t[i>>first.width()&tableMask]
		if width := first.width() + second.width(); first&second&literal != 0 && width <= lengthBits {
			t[i] = literal | 2<<8 | first&0xff0000 | second&0xff0000<<8 | entry(width)
		}
	}
}
