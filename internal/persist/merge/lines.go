package merge

import (
	"slices"
	"strings"
)

type fieldKind int

const (
	plain     fieldKind = iota
	members             // a set of names, with commas between
	timestamp           // differs between any two builds, so it holds nothing back
)

// lines is a file of lines whose first field is a name. Comments and lines
// that make no sense are entries too, so that nothing is lost.
type lines struct {
	order []lineKey
	text  map[lineKey]string
}

// lineKey tells apart lines with one name, of which libc uses the first.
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
		key := lineKey{name: field(line, 0)}
		if ranges {
			key.start = field(line, 1)
		}
		seen[key]++
		key.nth = seen[key] - 1
		l.add(key, line)
	}
	return l
}

// add passes over an empty line.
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

// named gives the line that libc would use, or "".
func (l lines) named(name string) string { return l.text[lineKey{name: name}] }

// field gives "" for one that the line lacks.
func field(line string, n int) string {
	if fields := strings.SplitN(line, ":", n+2); n < len(fields) {
		return fields[n]
	}
	return ""
}

// mergedLine is what the rule makes of one line. A line that is "" is absent.
type mergedLine struct {
	result, origin string
	held           bool
	// restored is the result with the image's version of what is held back.
	restored string
}

// mergeLine goes field by field, so that a changed shell does not hold back a
// changed home, nor one new member of a group another.
func mergeLine(kinds map[int]fieldKind, origin, node, next string) mergedLine {
	switch {
	case node == "" && origin != "" && next == "":
		return mergedLine{origin: origin}
	case node == origin, node == next:
		return mergedLine{result: next, origin: next}
	case next == origin:
		return mergedLine{result: node, origin: origin}
	}
	was, mine, theirs := strings.Split(origin, ":"), strings.Split(node, ":"), strings.Split(next, ":")
	if node == "" {
		return mergedLine{"", origin, len(was) != len(theirs) || differBeyondTimestamps(kinds, was, theirs), next}
	}
	if next == "" || len(mine) != len(theirs) || origin != "" && len(was) != len(mine) {
		return mergedLine{node, origin, true, next}
	}
	if origin == "" {
		was = make([]string, len(mine))
	}
	var held bool
	restored, origins := slices.Clone(mine), slices.Clone(theirs)
	for i := range mine {
		switch before := was[i]; {
		case kinds[i] == members:
			mine[i] = mergeMembers(before, mine[i], theirs[i])
		case mine[i] == theirs[i], origin != "" && mine[i] == before:
			mine[i] = theirs[i]
		case kinds[i] != timestamp && (origin == "" || theirs[i] != before):
			held, origins[i], restored[i] = true, before, theirs[i]
			continue
		}
		restored[i] = mine[i]
	}
	if origin != "" || !held {
		origin = strings.Join(origins, ":")
	}
	return mergedLine{strings.Join(mine, ":"), origin, held, strings.Join(restored, ":")}
}

func differBeyondTimestamps(kinds map[int]fieldKind, a, b []string) bool {
	for i := range a {
		if a[i] != b[i] && kinds[i] != timestamp {
			return true
		}
	}
	return false
}

func mergeMembers(base, node, next string) string {
	split := func(s string) []string { return strings.FieldsFunc(s, func(r rune) bool { return r == ',' }) }
	set := func(s string) map[string]bool {
		names := map[string]bool{}
		for _, name := range split(s) {
			names[name] = true
		}
		return names
	}
	b, n, x, seen := set(base), set(node), set(next), map[string]bool{}
	var merged []string
	for _, name := range split(node + "," + next) {
		removed := b[name] && (!n[name] || !x[name])
		if !removed && !seen[name] {
			merged, seen[name] = append(merged, name), true
		}
	}
	return strings.Join(merged, ",")
}
