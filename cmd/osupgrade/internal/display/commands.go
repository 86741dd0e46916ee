package display

import (
	"strings"
	"unicode/utf8"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/remedy"
)

// Remedies finds suggested commands in the text that is shown. It is set once, before a command runs.
var Remedies remedy.Finder

// glue replaces a space at which wrap must not break the line. text.Line never outputs it.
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
		// Leave one column for the punctuation after the command.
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

// continued breaks a long command between words, with the shell's backslash continuation.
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
