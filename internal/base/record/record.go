// Package record reads and writes the small JSON files that outlive a release.
//
// After a fallback old code reads what new code wrote. Every stored struct
// therefore has a field of type Unknown, tagged `json:",embed"`, which carries
// what this release does not know through a rewrite.
package record

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Format is the number that this release writes, and the highest that it reads.
const Format = 1

// ErrNewer means that a later release wrote the file. It must not be replaced.
var ErrNewer = errors.New("written by a newer osupgrade")

// ErrDamaged means that the file was read but does not parse. Only then may a caller replace it with a fresh one:
// a file that could not be read may be intact.
var ErrDamaged = errors.New("damaged")

// Unknown holds the members of a stored object that this release does not know.
type Unknown map[string]jsontext.Value

// Load reads a file whose top-level object has a "format" member.
func Load[T any](path string) (T, error) {
	var value T
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	name := filepath.Base(path)
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return value, fmt.Errorf("%s is %w: %w", name, ErrDamaged, err)
	}
	if head.Format > Format {
		return value, fmt.Errorf("%s has format %d, and was %w: use that release", name, head.Format, ErrNewer)
	}
	if head.Format < 1 {
		return value, fmt.Errorf("%s is %w: it has no format number", name, ErrDamaged)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		var zero T
		return zero, fmt.Errorf("%s is %w: %w", name, ErrDamaged, err)
	}
	return value, nil
}

// Save replaces the file atomically and durably. Any user can read it.
func Save[T any](path string, value T) error { return save(path, value, 0o644) }

func save[T any](path string, value T, mode os.FileMode) error {
	data, err := encode(value)
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), mode)
}

// Same reports whether both values encode to the same JSON.
func Same[T any](a, b T) bool {
	x, errX := encode(a)
	y, errY := encode(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

func encode[T any](value T) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
}
