package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
)

// adviceMembers names the JSON members that hold sentences for people, or lists of them.
var adviceMembers = []string{"message", "remedy", "faults", "error", "damage", "warnings", "actions"}

// encodeAnswer encodes value as JSON. Commands that its messages suggest get --disk added, as in the text output.
func encodeAnswer(value any) ([]byte, error) {
	var plain, completed bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil || display.Remedies.Disk == "" {
		return plain.Bytes(), err
	}
	in, out := jsontext.NewDecoder(&plain), jsontext.NewEncoder(&completed, jsontext.WithIndent("  "))
	for {
		token, err := in.ReadToken()
		if errors.Is(err, io.EOF) {
			return completed.Bytes(), nil
		} else if err != nil {
			return nil, err
		}
		if token.Kind() == '"' && isAdvice(in.StackPointer()) {
			token = jsontext.String(strings.ToValidUTF8(display.Remedies.Complete(token.String()), "\uFFFD"))
		}
		if err := out.WriteToken(token); err != nil {
			return nil, err
		}
	}
}

func isAdvice(at jsontext.Pointer) bool {
	return slices.Contains(adviceMembers, at.LastToken()) || slices.Contains(adviceMembers, at.Parent().LastToken())
}
