package text

import (
	"regexp"
	"strings"
)

// A word that needs no quotes. It must not end in punctuation, which would look like part of the sentence around
// it.
var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]*[\w@%+=/-]$`)

// Shell quotes s, if need be, so that a shell takes it as one word and expands nothing in it.
func Shell(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
