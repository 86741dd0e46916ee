package tardiff

import (
	"context"
	"encoding/binary"
	"math/bits"
)

// A rebuilt program consists of stretches of the old one that have moved, each with scattered changes where
// addresses differ. As in bsdiff, an exact match only locates a stretch, which is then extended for as long as
// most bytes agree. Matches come from hash tables and not from a suffix array, so that time is linear and
// memory is bounded.

const (
	// shortKey and longKey are the lengths by which the old file is indexed. The long
	// one finds the right place where the short one is too common.
	shortKey, longKey = 8, 32
	// maxIndexed is the most positions in an index. In a larger file only every second, third...
	// position is indexed.
	maxIndexed = 16 << 20
	// Matches of this length are as good as each other.
	longEnough = 1 << 10
	// tries is the number of places with the same key that are compared.
	tries = 24
	// A new stretch must agree in this many more bytes than the current one, to pay for its operations.
	minGain = 8
)

// matcher finds the parts of a new file in an old one. Its tables serve one file after another.
type matcher struct {
	old    []byte
	stride int
	// The tables number positions from 1, so that 0 is none. short and long have the last
	// position for each hash, and earlier has the one before each with the same short hash.
	short, long, earlier []int32
	shift                int
}

func (m *matcher) index(old []byte) {
	m.old, m.stride = old, len(old)/maxIndexed+1
	count := len(old)/m.stride + 1
	width := min(bits.Len(uint(count)), 24)
	m.shift = 64 - width
	m.short, m.long, m.earlier = zeroed(m.short, 1<<width), zeroed(m.long, 1<<width), zeroed(m.earlier, count+1)
	for number, at := int32(1), 0; at+shortKey <= len(old); number, at = number+1, at+m.stride {
		last := &m.short[m.hash(old[at:at+shortKey])]
		m.earlier[number], *last = *last, number
		if at+longKey <= len(old) {
			m.long[m.hash(old[at:at+longKey])] = number
		}
	}
}

func zeroed(table []int32, size int) []int32 {
	if size > cap(table) {
		return make([]int32, size)
	}
	clear(table[:size])
	return table[:size]
}

func (m *matcher) hash(key []byte) uint64 {
	var h uint64
	for ; len(key) > 0; key = key[8:] {
		h = (bits.RotateLeft64(h, 31) ^ binary.LittleEndian.Uint64(key)) * 0x9e3779b97f4a7c15
	}
	return h >> m.shift
}

// longest finds the longest prefix of want in the old file. Among equally long matches it picks the one
// closest to near.
func (m *matcher) longest(want []byte, near int) (at, length int) {
	want = want[:min(len(want), longEnough)]
	try := func(number int32) {
		place := int(number-1) * m.stride
		n := commonPrefix(want, m.old[place:])
		if n > length || n == length && distance(place, near) < distance(at, near) {
			at, length = place, n
		}
	}
	if len(want) >= longKey {
		if number := m.long[m.hash(want[:longKey])]; number != 0 {
			try(number)
		}
	}
	if len(want) >= shortKey {
		number := m.short[m.hash(want[:shortKey])]
		for left := tries; number != 0 && left > 0 && length < longEnough; number, left = m.earlier[number], left-1 {
			try(number)
		}
	}
	return at, length
}

func distance(a, b int) int { return max(a-b, b-a) }

func commonPrefix(a, b []byte) (n int) {
	size := min(len(a), len(b))
	for ; n+8 <= size; n += 8 {
		if differs := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differs != 0 {
			return n + bits.TrailingZeros64(differs)/8
		}
	}
	for n < size && a[n] == b[n] {
		n++
	}
	return n
}

// stretch is the range from start to end of the new file. It resembles the range of the old file that starts
// at start+shift.
type stretch struct{ start, end, shift int }

// stretches visits the stretches of now in order. They do not overlap, and none is empty.
func (m *matcher) stretches(ctx context.Context, now []byte, visit func(stretch)) error {
	var current stretch
	// Until it is finished, a stretch ends with its exact match. No byte before that is looked at again.
	finish := func(next stretch) {
		matched := current.end
		current.end += m.reach(now, matched, next.start, current.shift)
		if next.start < len(now) {
			next.start += m.reach(now, next.start, matched, next.shift)
		}
		if next.start < current.end {
			next.start = m.border(now, next.start, current.end, current.shift, next.shift)
			current.end = next.start
		}
		if current.end > current.start {
			visit(current)
		}
		current = next
	}
	for at, steps := 0, 0; at < len(now); steps++ {
		if steps%(1<<16) == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if m.agrees(now, at, current.shift) == 1 {
			at += commonPrefix(now[at:], m.old[at+current.shift:])
			continue
		}
		place, length := m.longest(now[at:], at+current.shift)
		agreed := 0
		for i := range length {
			agreed += m.agrees(now, at+i, current.shift)
		}
		if length > agreed+minGain {
			finish(stretch{at, at + length, place - at})
			at += length
		} else {
			at++
		}
	}
	finish(stretch{start: len(now)})
	return nil
}

// agrees gives 1 if the old file has the byte at that shift, and else 0.
func (m *matcher) agrees(now []byte, at, shift int) int {
	if uint(at+shift) < uint(len(m.old)) && m.old[at+shift] == now[at] {
		return 1
	}
	return 0
}

// reach returns how far to extend a stretch from one position towards another: to where matching bytes
// outnumber differing ones by the most. The result is negative when extending backwards.
func (m *matcher) reach(now []byte, from, to, shift int) (best int) {
	step, first := 1, from
	if to < from {
		step, first = -1, from-1
	}
	score, bestScore := 0, 0
	for i := range distance(from, to) {
		if score += 2*m.agrees(now, first+i*step, shift) - 1; score > bestScore {
			best, bestScore = (i+1)*step, score
		}
	}
	return best
}

// border picks the boundary between two stretches that overlap from start to end, so that the
// most bytes agree.
func (m *matcher) border(now []byte, start, end, firstShift, secondShift int) int {
	best, score, bestScore := start, 0, 0
	for at := start; at < end; at++ {
		if score += m.agrees(now, at, firstShift) - m.agrees(now, at, secondShift); score >= bestScore {
			best, bestScore = at+1, score
		}
	}
	return best
}
