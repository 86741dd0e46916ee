package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// toText decodes a file, and removes what YAML would trip over but no editor
// shows. It keeps the line numbers.
func toText(data []byte) (string, error) {
	// What is malformed becomes U+FFFD, which a comment may hold and a value may not.
	text, _, err := transform.String(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return "", &lineError{line: 1, err: errNotText}
	}
	lines := strings.Split(strings.TrimSuffix(invisible.Replace(text), "\x1a"), "\n")
	for i, line := range lines {
		switch trimmed := strings.TrimLeft(line, " \t"); {
		case trimmed == "" || trimmed[0] == '#':
			lines[i] = ""
		case strings.HasPrefix(line, "```"):
			return "", &lineError{line: i + 1, err: errors.New("this is a Markdown fence, not YAML: delete the lines that start with ```")}
		case strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }):
			return "", &lineError{line: i + 1, err: errNotText}
		}
	}
	return strings.Join(lines, "\n"), nil
}

var errNotText = errors.New("this is not text: save the file as UTF-8")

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
