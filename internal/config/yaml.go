package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

// parseYAML returns a file's one document, or nil if it has none. Every error
// is a *lineError.
func parseYAML(data []byte) (*yaml.Node, error) {
	text, err := toText(data)
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(text, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, at(&document, errors.New("a second document starts here: put it in a file of its own"))
		default:
			root = document.Content[0]
		}
	}
}

// Editors and web pages leave these behind, and nobody can see them. A byte
// order mark lands inside a file when two files are joined.
var invisible = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")

// toText undoes what editors do to a file, and keeps its line numbers.
func toText(data []byte) (string, error) {
	if order, ok := utf16Order(data); ok {
		// The decoder replaces what is malformed, and so cannot fail.
		data, _ = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	}
	lines := strings.Split(strings.TrimSuffix(invisible.Replace(string(data)), "\x1a"), "\n")
	for i, line := range lines {
		if trimmed := strings.TrimLeft(line, " \t"); trimmed == "" || trimmed[0] == '#' {
			lines[i] = ""
			continue
		}
		if strings.HasPrefix(line, "```") {
			return "", &lineError{line: i + 1, err: errors.New("this is a Markdown fence, not YAML: delete the lines that start with ```")}
		}
		// A comment may be in any encoding.
		if code, _, found := strings.Cut(line, " #"); found && !utf8.ValidString(line) {
			line, lines[i] = code, code
		}
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' || r == utf8.RuneError }) {
			return "", &lineError{line: i + 1, err: errors.New("this is not text: save the file as UTF-8")}
		}
	}
	return strings.Join(lines, "\n"), nil
}

// utf16Order knows UTF-16 by its mark, or by the zero half of the first letter.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
		return unicode.BigEndian, false
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, bytes.HasPrefix(data, []byte{0xfe, 0xff}) || data[0] == 0 && data[1] != 0
}

func syntaxError(text string, err error) error {
	line, message := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := regexp.MustCompile(`(?s)^line (\d+): (.*)`).FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	// The parser blames the line before a tab as often as the tab's own.
	for i, s := range strings.Split(text, "\n") {
		if i+1 >= line && i <= line && strings.HasPrefix(strings.TrimLeft(s, " "), "\t") {
			return &lineError{line: i + 1, err: errors.New("YAML does not allow a tab here: indent with spaces")}
		}
	}
	return &lineError{line: line, err: fmt.Errorf("this is not valid YAML: %s", message)}
}
