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

// invisible cleans up the invisible characters that editors and web pages leave behind. A byte order mark ends
// up inside a file when two files are concatenated.
var invisible = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")

// toText decodes a file, and removes what YAML would trip over but no editor
// shows. It keeps the line numbers.
func toText(data []byte) (string, error) {
	// Malformed bytes become U+FFFD, which is allowed in a comment and refused in a value.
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
	// The parser often reports the line before a tab, so look at both lines.
	for i, s := range strings.Split(text, "\n") {
		if i+1 >= line && i <= line && strings.HasPrefix(strings.TrimLeft(s, " "), "\t") {
			return &lineError{line: i + 1, err: errors.New("YAML does not allow a tab here: indent with spaces")}
		}
	}
	return &lineError{line: line, err: fmt.Errorf("this is not valid YAML: %s", message)}
}
