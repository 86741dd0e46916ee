package fileindex

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"strconv"
	"strings"
)

// A line has these fields, with tabs between them:
//
//	type mode uid gid seconds nanoseconds size sum "path" "link" ["name" "value"]...
//
// The sum is "-" for all but files, and the type of a sparse file is "F".
const (
	fixedFields = 10
	sparseFile  = 'F'
)

var errLine = errors.New("malformed line")

func appendLine(b []byte, e *Entry) []byte {
	letter := byte(e.Type)
	if e.Sparse {
		letter = sparseFile
	}
	b = strconv.AppendUint(append(b, letter, '\t'), uint64(e.Mode), 8)
	for _, n := range [...]int64{int64(e.UID), int64(e.GID), e.Seconds, int64(e.Nanos), e.Size} {
		b = strconv.AppendInt(append(b, '\t'), n, 10)
	}
	if e.Type == File {
		b = hex.AppendEncode(append(b, '\t'), e.Sum[:])
	} else {
		b = append(b, "\t-"...)
	}
	b = appendText(appendText(b, e.Path), e.Link)
	for _, x := range e.Xattrs {
		b = appendText(appendText(b, x.Name), x.Value)
	}
	return append(b, '\n')
}

// appendText writes ASCII only, so a list is safe to show on a terminal.
func appendText(b []byte, s string) []byte {
	if strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return strconv.AppendQuoteToASCII(append(b, '\t'), s)
	}
	return append(append(append(b, '\t', '"'), s...), '"')
}

func parseLine(line string) (Entry, error) {
	n := strings.Count(line, "\t") + 1
	if n < fixedFields || n%2 != 0 {
		return Entry{}, errLine
	}
	f := fields{rest: line}
	var e Entry
	e.Type, e.Sparse = f.entryType()
	e.Mode = uint16(f.number(8, 0, 0o7777))
	e.UID = uint32(f.number(10, 0, 1<<32-1))
	e.GID = uint32(f.number(10, 0, 1<<32-1))
	e.Seconds = f.number(10, -1<<63, 1<<63-1)
	e.Nanos = int32(f.number(10, 0, 999_999_999))
	e.Size = f.number(10, 0, 1<<63-1)
	if sum := f.next(); e.Type == File {
		e.Sum = f.sum(sum)
	}
	e.Path, e.Link = f.text(), f.text()
	for range (n - fixedFields) / 2 {
		e.Xattrs = append(e.Xattrs, Xattr{Name: f.text(), Value: f.text()})
	}
	if f.bad || !validPath(e.Path) || e.Type == Hardlink && !validPath(e.Link) {
		return Entry{}, errLine
	}
	return e, nil
}

// validPath is fs.ValidPath for names that need not be UTF-8.
func validPath(p string) bool {
	return fs.ValidPath(strings.ToValidUTF8(p, "_")) && !strings.ContainsRune(p, 0)
}

// fields reads a line from left to right, and remembers whether any field was bad.
type fields struct {
	rest string
	bad  bool
}

func (f *fields) next() (field string) {
	field, f.rest, _ = strings.Cut(f.rest, "\t")
	return field
}

func (f *fields) entryType() (t Type, sparse bool) {
	field := f.next()
	if field == string(sparseFile) {
		return File, true
	}
	if len(field) != 1 || Type(field[0]).String() == "" {
		f.bad = true
		return 0, false
	}
	return Type(field[0]), false
}

func (f *fields) number(base int, lowest, highest int64) int64 {
	n, err := strconv.ParseInt(f.next(), base, 64)
	f.bad = f.bad || err != nil || n < lowest || n > highest
	return n
}

func (f *fields) sum(field string) (sum Sum) {
	decoded, err := hex.AppendDecode(sum[:0], []byte(field))
	f.bad = f.bad || err != nil || len(decoded) != len(sum)
	return sum
}

func (f *fields) text() string {
	s, err := strconv.Unquote(f.next())
	f.bad = f.bad || err != nil
	// Clone it, since a substring would keep the whole line in memory.
	return strings.Clone(s)
}
