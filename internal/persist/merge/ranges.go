package merge

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
)

// idRange is a line of subuid or subgid. It ends before end.
type idRange struct {
	user       string
	start, end uint64
}

// parseRange takes a field that is not a number for zero.
func parseRange(line string) idRange {
	e := passwd.Parse(line)
	start, _ := e.Number(passwd.RangeStart)
	count, _ := e.Number(passwd.RangeCount)
	return idRange{e[passwd.Name], uint64(start), uint64(start) + uint64(count)}
}

// separateRanges moves each range that is new in all, if it overlaps a range that another user has on the node. The
// node and the image both start their ranges at 100000, and users who share ids can read each other's files.
func separateRanges(all, node lines) {
	var free uint64
	var inUse []idRange
	for key, line := range all.text {
		r := parseRange(line)
		if free = max(free, r.end); node.text[key] != "" {
			inUse = append(inUse, r)
		}
	}
	taken := indexRanges(inUse)
	for _, key := range all.order {
		if r := parseRange(all.text[key]); node.text[key] == "" && taken.overlapsAnother(r) {
			all.text[key] = fmt.Sprintf("%s:%d:%d", r.user, free, r.end-r.start)
			free += r.end - r.start
		}
	}
}

// rangeIndex has one item for each range, in the order of their starts.
type rangeIndex []reach

// reach says how far the ranges go that begin at or before start.
type reach struct {
	start uint64
	// furthest ends last, and runnerUp ends last among those of other users.
	furthest, runnerUp idRange
}

func indexRanges(ranges []idRange) (index rangeIndex) {
	slices.SortFunc(ranges, func(a, b idRange) int { return cmp.Compare(a.start, b.start) })
	var now reach
	for _, r := range ranges {
		switch now.start = r.start; {
		case r.user == now.furthest.user:
			now.furthest.end = max(now.furthest.end, r.end)
		case r.end > now.furthest.end:
			now.furthest, now.runnerUp = r, now.furthest
		case r.end > now.runnerUp.end:
			now.runnerUp = r
		}
		index = append(index, now)
	}
	return index
}

// overlapsAnother reports whether r shares an id with a range of another user.
func (index rangeIndex) overlapsAnother(r idRange) bool {
	earlier := sort.Search(len(index), func(i int) bool { return index[i].start >= r.end })
	if earlier == 0 {
		return false
	}
	if last := index[earlier-1]; last.furthest.user != r.user {
		return last.furthest.end > r.start
	}
	return index[earlier-1].runnerUp.end > r.start
}
