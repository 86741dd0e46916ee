package display

import (
	"strings"
	"unicode/utf8"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/remedy"
)

// Remedies finds the commands in what is shown. It is set once, before a command runs.
var Remedies remedy.Finder

// glue stands for a space that wrap must not break at. It cannot occur in text that text.Line has made.
const glue = "\x00"

// wrapCommands is wrap for text with commands in it, which must still work when they are pasted.
func wrapCommands(s string, room int) (rows []string) {
	var prose string
	flush := func() {
		if prose = strings.TrimSpace(prose); prose != "" {
			for _, row := range wrap(prose, room) {
				rows = append(rows, strings.ReplaceAll(row, glue, " "))
			}
		}
		prose = ""
	}
	commands, done := Remedies.Find(s), 0
	if commands == nil {
		return wrap(s, room)
	}
	for _, c := range commands {
		prose, done = prose+s[done:c.Start], c.End
		// One more column is for the punctuation after it.
		if line := s[c.Start:c.End]; utf8.RuneCountInString(line) < room {
			prose += strings.ReplaceAll(line, " ", glue)
			continue
		}
		flush()
		rows = append(rows, continued(c.Words, room)...)
		done = len(s) - len(strings.TrimLeft(s[done:], ".,;:"))
	}
	prose += s[done:]
	flush()
	return rows
}

// continued breaks a command between its words, as a shell allows.
func continued(words []string, room int) (rows []string) {
	const mark = ` \`
	row := words[0]
	for _, word := range words[1:] {
		if utf8.RuneCountInString(row+" "+word+mark) > room {
			rows, row = append(rows, row+mark), word
		} else {
			row += " " + word
		}
	}
	return append(rows, row)
}
