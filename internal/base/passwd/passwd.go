// Package passwd parses the account files: passwd, shadow, group, gshadow, subuid and subgid.
// Each has one account on a line, in fields that are separated by colons.
//
// Code that rewrites a file uses Parse, which accepts any line and loses nothing of it.
// Code that only wants the accounts uses Accounts, which skips every other line.
package passwd

import (
	"slices"
	"strconv"
	"strings"
)

// The positions of the fields.
const (
	// Name comes first in every file.
	Name = 0
	// Password is in passwd, shadow, group and gshadow.
	Password = 1
	// ID is in passwd and group.
	ID = 2
	// PrimaryGroup, Home and Shell are in passwd.
	PrimaryGroup, Home, Shell = 3, 5, 6
	// Members is in group and gshadow, and Admins in gshadow.
	Admins, Members = 2, 3
	// These are in shadow, and count days.
	LastChange, MaxAge, Inactive, Expiry = 2, 4, 6, 7
	// RangeStart and RangeCount are in subuid and subgid.
	RangeStart, RangeCount = 1, 2
)

// Entry is the fields of one line.
type Entry []string

// Parse splits a line that has no line ending. String gives the same line back.
func Parse(line string) Entry { return strings.Split(line, ":") }

func (e Entry) String() string { return strings.Join(e, ":") }

// Field returns "" for a field that the line lacks.
func (e Entry) Field(n int) string {
	if n < len(e) {
		return e[n]
	}
	return ""
}

// Set replaces a field. It does nothing if the line lacks it.
func (e Entry) Set(n int, value string) {
	if n < len(e) {
		e[n] = value
	}
}

// Number returns a field that holds an id or a count. ok is false if it holds anything else.
func (e Entry) Number(n int) (number uint32, ok bool) {
	parsed, err := strconv.ParseUint(strings.TrimSpace(e.Field(n)), 10, 32)
	if err != nil {
		return 0, false
	}
	return uint32(parsed), true
}

// List returns the names in a field such as Members.
func (e Entry) List(n int) []string {
	return strings.FieldsFunc(e.Field(n), func(r rune) bool { return r == ',' })
}

// IsName reports whether a line with this first field is about a local account. It is
// false for an empty line, a comment, and the lines with + or - that refer to NIS.
func IsName(name string) bool { return name != "" && !strings.ContainsAny(name[:1], "#+-") }

// Table is the accounts of one file, in order.
type Table []Entry

// Accounts returns the lines of a file that are about a local account, and have at least so many fields.
func Accounts(text string, minFields int) (t Table) {
	for line := range strings.Lines(text) {
		if e := Parse(strings.TrimRight(line, "\r\n")); len(e) >= minFields && IsName(e[Name]) {
			t = append(t, e)
		}
	}
	return t
}

// Find returns the first entry with that name, as libc does, or nil.
func (t Table) Find(name string) Entry {
	if i := t.index(name); i >= 0 {
		return t[i]
	}
	return nil
}

// Put replaces the first entry with the same name, or appends it.
func (t Table) Put(e Entry) Table {
	if i := t.index(e[Name]); i >= 0 {
		t[i] = e
		return t
	}
	return append(t, e)
}

func (t Table) index(name string) int {
	return slices.IndexFunc(t, func(e Entry) bool { return e[Name] == name })
}

// String returns the text of a file that holds the table.
func (t Table) String() string {
	var text strings.Builder
	for _, e := range t {
		text.WriteString(e.String() + "\n")
	}
	return text.String()
}
