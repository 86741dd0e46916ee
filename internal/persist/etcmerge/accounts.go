package etcmerge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

type fieldKind int

const (
	plain     fieldKind = iota
	members             // a set of names, with commas between
	timestamp           // differs between any two builds, so no conflict is worth reporting
)

// accountFiles gives the fields of each file that are not plain.
var accountFiles = map[string]map[int]fieldKind{
	"passwd":  {},
	"shadow":  {2: timestamp},
	"group":   {3: members},
	"gshadow": {2: members, 3: members},
}

// accounts is a file of lines whose first field is a name. Comments and lines
// that make no sense are entries too, so that nothing is lost.
type accounts struct {
	order []accountKey
	lines map[accountKey]string
}

// accountKey tells apart lines with one name, of which libc uses the first.
type accountKey struct {
	name string
	nth  int
}

func parseAccounts(data []byte) accounts {
	a := accounts{lines: map[accountKey]string{}}
	seen := map[string]int{}
	for line := range strings.SplitSeq(string(data), "\n") {
		if line == "" {
			continue
		}
		name, _, _ := strings.Cut(line, ":")
		key := accountKey{name, seen[name]}
		seen[name]++
		a.order, a.lines[key] = append(a.order, key), line
	}
	return a
}

func (m *merger) mergeAccounts(name string, base, node, next *entry) *entry {
	baseData, baseErr := base.content()
	nodeData, nodeErr := node.content()
	nextData, nextErr := next.content()
	m.err = errors.Join(m.err, baseErr, nodeErr, nextErr)

	data, conflicts := mergeAccountLines(accountFiles[name], parseAccounts(baseData), parseAccounts(nodeData), parseAccounts(nextData))
	for _, account := range conflicts {
		// Clip the name: conflicts are saved, and a line with no colon counts as one long name.
		m.conflicts = append(m.conflicts, fmt.Sprintf("%s (%s)", name, text.Clip(account, 256)))
	}
	merged := *m.mergeAttributes(name, withoutContent(base), withoutContent(node), withoutContent(next))
	merged.source, merged.data, merged.mtime = "", data, node.mtime
	return &merged
}

func withoutContent(e *entry) *entry {
	if e == nil {
		return nil
	}
	bare := *e
	bare.sum = [sha256.Size]byte{}
	return &bare
}

func mergeAccountLines(kinds map[int]fieldKind, base, node, next accounts) (data []byte, conflicts []string) {
	order := slices.Clone(node.order)
	for _, key := range next.order {
		if node.lines[key] == "" {
			order = append(order, key)
		}
	}
	for _, key := range order {
		line, conflict := mergeAccount(kinds, base.lines[key], node.lines[key], next.lines[key])
		if line != "" {
			data = append(append(data, line...), '\n')
		}
		if conflict {
			conflicts = append(conflicts, key.name)
		}
	}
	return data, conflicts
}

// mergeAccount goes field by field, so that a changed shell does not hold back a
// changed home, nor one new member of a group another.
func mergeAccount(kinds map[int]fieldKind, base, node, next string) (line string, conflict bool) {
	switch {
	case node == base:
		return next, false
	case next == base, next == node:
		return node, false
	}
	b, n, x := strings.Split(base, ":"), strings.Split(node, ":"), strings.Split(next, ":")
	if node == "" {
		return "", len(b) != len(x) || differBeyondTimestamps(kinds, b, x)
	}
	if next == "" || len(n) != len(x) || base != "" && len(b) != len(n) {
		return node, true
	}
	for i := range n {
		switch {
		case kinds[i] == members && base == "":
			n[i] = mergeMembers("", n[i], x[i])
		case kinds[i] == members:
			n[i] = mergeMembers(b[i], n[i], x[i])
		case base != "" && n[i] == b[i]:
			n[i] = x[i]
		case n[i] != x[i] && (base == "" || x[i] != b[i]) && kinds[i] != timestamp:
			conflict = true
		}
	}
	return strings.Join(n, ":"), conflict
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
