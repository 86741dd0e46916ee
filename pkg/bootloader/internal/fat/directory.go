package fat

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
)

// A directory is a list of entries. A name that is not upper-case 8.3 is stored in extra entries before the file's
// own, in reverse order.
const (
	entrySize = 32
	deleted   = 0xe5
	lastPart  = 0x40

	attrLabel, attrDirectory, attrArchive, attrLongName = 0x08, 0x10, 0x20, 0x0f
)

// Where an entry of a long name has its 13 characters.
var longNameOffsets = []int{1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30}

// node is a file or a directory.
type node struct {
	name  string
	isDir bool
	// entries are the node's entries in its directory. The last is the short-name entry, and the offset is where it
	// ends.
	entries []byte
	endsAt  int

	first, size uint32
	clusters    []uint32
	children    []*node
	// content is set for a file that is yet to be written.
	content []byte
}

func (n *node) child(name string) *node {
	if i := slices.IndexFunc(n.children, func(c *node) bool { return strings.EqualFold(c.name, name) }); i >= 0 {
		return n.children[i]
	}
	return nil
}

func (n *node) own() []byte { return n.entries[len(n.entries)-entrySize:] }

func parseDirectory(data []byte) (children []*node) {
	var long []uint16
	for start, at := 0, 0; at < len(data) && data[at] != 0; at += entrySize {
		e := data[at : at+entrySize]
		switch {
		case e[0] != deleted && e[11] == attrLongName:
			if e[0]&lastPart != 0 {
				start, long = at, nil
			}
			var part []uint16
			for _, offset := range longNameOffsets {
				part = append(part, le.Uint16(e[offset:]))
			}
			long = append(part, long[:min(len(long), 255)]...)
			continue
		case e[0] != deleted && e[0] != '.' && e[11]&attrLabel == 0:
			name, _, _ := strings.Cut(string(utf16.Decode(long)), "\x00")
			if name == "" {
				name = strings.TrimSuffix(strings.TrimSpace(string(e[:8]))+"."+strings.TrimSpace(string(e[8:11])), ".")
			}
			children = append(children, &node{
				name: name, isDir: e[11]&attrDirectory != 0, entries: data[start : at+entrySize], endsAt: at + entrySize,
				first: uint32(le.Uint16(e[20:]))<<16 | uint32(le.Uint16(e[26:])), size: le.Uint32(e[28:]),
			})
		}
		start, long = at+entrySize, nil
	}
	return children
}

var shortName = regexp.MustCompile(`^([A-Z0-9_-]{1,8})(?:\.([A-Z0-9_-]{1,3}))?$`)

// add gives the directory an empty file or directory.
func (n *node) add(name string, isDir bool) *node {
	var short string
	if m := shortName.FindStringSubmatch(strings.ToUpper(name)); m != nil {
		short = fmt.Sprintf("%-8s%-3s", m[1], m[2])
	}
	taken := func(c *node) bool { return string(c.own()[:11]) == short }
	for i := 1; short == "" || slices.ContainsFunc(n.children, taken); i++ {
		short = fmt.Sprintf("%-11s", fmt.Sprint("OS~", i))
	}
	child := &node{name: name, isDir: isDir, entries: newEntry(short, isDir)}
	if !shortName.MatchString(name) {
		child.entries = append(longNameEntries(name, short), child.entries...)
	}
	n.children = append(n.children, child)
	return child
}

func newEntry(short string, isDir bool) []byte {
	const firstDay = 0x21 // 1980-01-01, so that the same files give the same bytes
	e := make([]byte, entrySize)
	copy(e, short)
	if e[11], e[16], e[18], e[24] = attrArchive, firstDay, firstDay, firstDay; isDir {
		e[11] = attrDirectory
	}
	return e
}

func pointAt(entry []byte, cluster uint32) []byte {
	le.PutUint16(entry[20:], uint16(cluster>>16))
	le.PutUint16(entry[26:], uint16(cluster))
	return entry
}

func longNameEntries(name, short string) (entries []byte) {
	var checksum byte
	for _, c := range []byte(short) {
		checksum = checksum<<7 + checksum>>1 + c
	}
	number := byte(0)
	for part := range slices.Chunk(utf16.Encode([]rune(name)), len(longNameOffsets)) {
		number++
		e := bytes.Repeat([]byte{0xff}, entrySize)
		e[0], e[11], e[12], e[13], e[26], e[27] = number, attrLongName, 0, checksum, 0, 0
		for i, c := range append(part, 0)[:min(len(part)+1, len(longNameOffsets))] {
			le.PutUint16(e[longNameOffsets[i]:], c)
		}
		entries = append(e, entries...)
	}
	entries[0] |= lastPart
	return entries
}
