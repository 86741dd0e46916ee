// Package fstab reads and writes the lines of /etc/fstab.
package fstab

import (
	"path"
	"slices"
	"strings"
)

// Entry is one line. Source and Point are unescaped, and Point is clean if it is a path.
type Entry struct {
	Source, Point, Type string
	// Options is a list with commas.
	Options    string
	Dump, Pass string
}

var (
	escapes   = strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`)
	unescapes = strings.NewReplacer(`\134`, `\`, `\040`, " ", `\011`, "\t", `\012`, "\n")
)

// Parse skips comments and lines without a mount point. It fills in the fields that a line leaves out.
func Parse(text string) (entries []Entry) {
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) < 2 || strings.HasPrefix(f[0], "#") {
			continue
		}
		f = append(f, []string{"", "", "auto", "defaults", "0", "0"}[min(len(f), 6):]...)
		e := Entry{unescapes.Replace(f[0]), unescapes.Replace(f[1]), f[2], f[3], f[4], f[5]}
		if path.IsAbs(e.Point) {
			e.Point = path.Clean(e.Point)
		}
		entries = append(entries, e)
	}
	return entries
}

// Bind is the entry of a bind mount.
func Bind(source, point string) Entry { return Entry{source, point, "none", "bind", "0", "0"} }

// String gives the line, without a newline.
func (e Entry) String() string {
	return strings.Join([]string{escapes.Replace(e.Source), escapes.Replace(e.Point), e.Type, e.Options, e.Dump, e.Pass}, " ")
}

// Has reports whether the entry has the option.
func (e Entry) Has(option string) bool { return slices.Contains(strings.Split(e.Options, ","), option) }
