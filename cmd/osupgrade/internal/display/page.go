// Package display writes results for people, to fit an 80-column serial line.
// All text passes through here on its way to a terminal.
package display

import (
	"fmt"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Some terminals wrap a line that fills their last column.
const width = 79

// labelWidth is the column in which the values of fields begin.
const labelWidth = 11

type page struct{ strings.Builder }

// line wraps s after the prefix, and indents the rest to match.
func (p *page) line(prefix, s string) {
	indent := strings.Repeat(" ", len(prefix))
	for paragraph := range strings.SplitSeq(strings.TrimRight(s, "\n"), "\n") {
		for _, row := range wrapCommands(text.Line(Remedies.Complete(paragraph)), width-len(prefix)) {
			p.WriteString(strings.TrimRight(prefix+row, " ") + "\n")
			prefix = indent
		}
	}
}

// field writes a labelled value, if there is one.
func (p *page) field(label, value string) {
	if value != "" {
		p.line(fmt.Sprintf("%-*s", labelWidth, label+":"), value)
	}
}

func wrap(s string, room int) (rows []string) {
	runes := []rune(s)
	for len(runes) > room {
		cut := room
		for cut > 0 && runes[cut] != ' ' {
			cut--
		}
		next := cut + 1
		if cut == 0 {
			cut, next = room, room
		}
		rows, runes = append(rows, string(runes[:cut])), runes[next:]
	}
	return append(rows, string(runes))
}

func when(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// short abbreviates a digest so that it fits a line and still tells images apart.
func short(digest string) string { return digest[:min(len(digest), len("sha256:")+32)] + "..." }

func signature(signers []string) string {
	if len(signers) == 0 {
		return "none checked: the image is taken as unsigned"
	}
	return strings.Join(signers, "\n")
}
