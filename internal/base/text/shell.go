package text

import (
	"regexp"
	"strings"
)

// Punctuation at its end would be taken for that of the sentence around it.
var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]*[\w@%+=/-]$`)

// Shell quotes s, if need be, so that a shell takes it as one word and expands nothing in it.
func Shell(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
