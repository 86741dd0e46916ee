// Package cmdline reads kernel arguments as the kernel does.
package cmdline

import (
	"strings"
	"unicode"
)

// Split cuts a line at the white space that is outside double quotes.
func Split(line string) (args []string) {
	start, quoted := 0, false
	for at, r := range line + " " {
		switch {
		case r == '"':
			quoted = !quoted
		case r <= unicode.MaxASCII && unicode.IsSpace(r) && (!quoted || at == len(line)):
			if at > start {
				args = append(args, line[start:at])
			}
			start = at + 1
		}
	}
	return args
}

// Name returns the part of an argument before the equals sign.
func Name(arg string) string {
	name, _, _ := strings.Cut(arg, "=")
	return strings.Trim(name, `"`)
}

// Unquote takes away the quotes of name="a value" and of "name=a value", which mean the
// same. It fails on quotes anywhere else, and on a space outside them.
func Unquote(arg string) (word string, ok bool) {
	before, rest, quoted := strings.Cut(arg, `"`)
	if strings.Contains(before, " ") {
		return "", false
	}
	if !quoted {
		return arg, true
	}
	inside, after, closed := strings.Cut(rest, `"`)
	return before + inside, closed && after == "" && strings.Index(before, "=") == len(before)-1
}

// Value returns the value of the last argument with this name, because the last one takes effect.
func Value(args []string, name string) (value string) {
	for _, arg := range args {
		if word, _ := Unquote(arg); Name(arg) == name {
			_, value, _ = strings.Cut(word, "=")
		}
	}
	return value
}
