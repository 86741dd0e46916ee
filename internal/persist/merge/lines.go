package merge

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
)

type fieldKind int

const (
	plain     fieldKind = iota
	members             // a set of names, with commas between
	timestamp           // differs between any two builds, so it is never a conflict
	number              // an id: the node's stays, since files depend on it, and it is never a conflict
	start               // the start of a range in subuid or subgid, which is part of the line's key
)

// lines is an account file. It includes comments and malformed lines, so that a merge loses nothing.
type lines struct {
	order []lineKey
	text  map[lineKey]string
}

// lineKey identifies a line. nth counts lines with the same name, of which libc uses the first.
type lineKey struct {
	name string
	// start is set where a name may have several ranges.
	start string
	nth   int
}

func parseLines(data []byte, ranges bool) lines {
	var l lines
	seen := map[lineKey]int{}
	for line := range strings.SplitSeq(string(data), "\n") {
		key := lineKey{name: field(line, passwd.Name)}
		if ranges {
			key.start = field(line, passwd.RangeStart)
		}
		seen[key]++
		key.nth = seen[key] - 1
		l.add(key, line)
	}
	return l
}

// add ignores an empty line.
func (l *lines) add(key lineKey, line string) {
	if l.text == nil {
		l.text = map[lineKey]string{}
	}
	if line != "" {
		l.order, l.text[key] = append(l.order, key), line
	}
}

func (l lines) bytes() (data []byte) {
	for _, key := range l.order {
		data = append(append(data, l.text[key]...), '\n')
	}
	return data
}

// named returns the line that libc would use for a name, or "".
func (l lines) named(name string) string { return l.text[lineKey{name: name}] }

// field returns "" for a field that the line lacks.
func field(line string, n int) string { return passwd.Parse(line).Field(n) }

// mergedLine is the result of merging one line, and its new origin. "" stands for no line.
type mergedLine struct {
	result, origin string
	held           bool
	// restored is the result with the image's version of what is held back.
	restored string
}

// mergeLine merges field by field. So the node's change to a user's shell does not hold back the
// image's change to the home, and both sides can add members to a group.
//
// A field that the node has set keeps its origin, also when an image comes to agree with
// it. Otherwise going back to the earlier image would take the node's password away.
func mergeLine(kinds map[int]fieldKind, origin, node, next string) mergedLine {
	switch {
	case node == "" && origin != "" && next == "":
		return mergedLine{origin: origin}
	case node == origin:
		return mergedLine{result: next, origin: next}
	case next == origin:
		return mergedLine{result: node, origin: origin}
	}
	was, mine, theirs := passwd.Parse(origin), passwd.Parse(node), passwd.Parse(next)
	switch {
	case (node == "" || next == "") && madeOnNode(kinds, origin):
		return mergedLine{result: node, origin: origin}
	case node == "":
		return mergedLine{"", origin, len(was) != len(theirs) || differBeyondTimestamps(kinds, was, theirs), next}
	case next == "" || len(mine) != len(theirs) || origin != "" && len(was) != len(mine):
		return mergedLine{node, origin, node != next, next}
	case origin == "":
		was = make(passwd.Entry, len(mine))
	}
	var held bool
	restored, origins := slices.Clone(mine), slices.Clone(theirs)
	for i := 1; i < len(mine); i++ {
		switch before := was[i]; {
		case kinds[i] == start:
		case kinds[i] == members:
			mine[i], origins[i] = mergeMembers(before, mine[i], theirs[i])
		case origin != "" && mine[i] == before:
			mine[i] = theirs[i]
		case mine[i] == theirs[i], kinds[i] == number, kinds[i] == timestamp:
			origins[i] = before
		case origin == "" || theirs[i] != before:
			held, origins[i], restored[i] = true, before, theirs[i]
			continue
		}
		restored[i] = mine[i]
	}
	if origin != "" || !held {
		origin = origins.String()
	}
	return mergedLine{mine.String(), origin, held, restored.String()}
}

// madeOnNode reports, from a line's origin, whether the node had the line before any
// image did. Such an origin has a name and otherwise empty fields.
func madeOnNode(kinds map[int]fieldKind, origin string) bool {
	fields := passwd.Parse(origin)
	for i := 1; i < len(fields); i++ {
		if fields[i] != "" && kinds[i] != members && kinds[i] != start {
			return false
		}
	}
	return len(fields) > 1
}

func differBeyondTimestamps(kinds map[int]fieldKind, a, b passwd.Entry) bool {
	for i := range a {
		if a[i] != b[i] && kinds[i] != timestamp {
			return true
		}
	}
	return false
}

// mergeMembers merges a list of members. The new origin differs from the result by
// exactly the members that the node has added and removed.
func mergeMembers(base, node, next string) (result, origin string) {
	b, n, x := memberSet(base), memberSet(node), memberSet(next)
	result = filterMembers(node+","+next, func(name string) bool { return !b[name] || n[name] && x[name] })
	origin = filterMembers(next+","+base, func(name string) bool {
		if b[name] != n[name] {
			return b[name]
		}
		return x[name]
	})
	return result, origin
}

func memberSet(list string) map[string]bool {
	names := map[string]bool{}
	for name := range strings.SplitSeq(list, ",") {
		names[name] = true
	}
	return names
}

// filterMembers keeps each name once.
func filterMembers(list string, keep func(name string) bool) string {
	var kept []string
	seen := map[string]bool{"": true}
	for name := range strings.SplitSeq(list, ",") {
		if !seen[name] && keep(name) {
			kept, seen[name] = append(kept, name), true
		}
	}
	return strings.Join(kept, ",")
}
