package config

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// value moves one field from and to YAML.
type value struct {
	set func(*yaml.Node) error
	get func() *yaml.Node
}

type parser[T any] func(string) (T, error)

// parse reads a scalar from its text and never from the type that YAML
// guesses, so that 1.10 stays 1.10 and a group may be called "no".
func (p parser[T]) parse(n *yaml.Node) (T, error) {
	var zero T
	if n.Kind == yaml.MappingNode {
		return zero, at(n, errors.New("want a single value, but a colon with a space after it makes a key: delete the space, or quote the value"))
	} else if n.Kind != yaml.ScalarNode {
		return zero, at(n, errors.New("want a single value"))
	}
	s := strings.TrimSpace(n.Value)
	if strings.ContainsFunc(s, unicode.IsControl) {
		return zero, at(n, errors.New("the value holds a line break or a control character"))
	}
	if strings.ContainsRune(s, unicode.ReplacementChar) {
		return zero, at(n, errNotText)
	}
	v, err := p(s)
	return v, at(n, err)
}

func tagged(tag, s string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: s}
}

func str[T any](v T) *yaml.Node { return tagged("!!str", fmt.Sprint(v)) }

// bind ties a field to the functions that read and print it.
func bind[T any](field *T, parse func(*yaml.Node) (T, error), show func(T) *yaml.Node) value {
	return value{
		set: func(n *yaml.Node) (err error) {
			*field, err = parse(n)
			return err
		},
		get: func() *yaml.Node { return show(*field) },
	}
}

func scalar[T any](field *T, p parser[T], show func(T) *yaml.Node) value {
	return bind(field, p.parse, show)
}

func nonEmpty(p parser[string]) parser[string] {
	return func(s string) (string, error) {
		if s == "" {
			return "", errors.New("the value is empty")
		}
		return p(s)
	}
}

// orEmpty accepts "", so that a later file can unset a value.
func orEmpty(p parser[string]) parser[string] {
	return func(s string) (string, error) {
		if s == "" {
			return "", nil
		}
		return p(s)
	}
}

func required(field *string, p parser[string]) value { return scalar(field, nonEmpty(p), str) }
func optional(field *string, p parser[string]) value { return scalar(field, orEmpty(p), str) }

// address is an optional URL, whose credentials are never printed.
func address(field *string, p parser[string]) value {
	return scalar(field, orEmpty(p), func(s string) *yaml.Node {
		if u, err := url.Parse(s); err == nil && u.User != nil {
			u.User = url.User("xxxxx")
			s = u.String()
		}
		return str(s)
	})
}

func boolean(field *bool) value {
	return scalar(field, func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", s)
	}, func(b bool) *yaml.Node { return tagged("!!bool", strconv.FormatBool(b)) })
}

func number(field *int, least, most int) value {
	return scalar(field, func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return n, nil
	}, func(n int) *yaml.Node { return tagged("!!int", strconv.Itoa(n)) })
}

func duration(field *time.Duration, zeroAllowed bool) value {
	return scalar(field, func(s string) (time.Duration, error) {
		d, err := parseDuration(s)
		if err == nil && d < time.Second && (d != 0 || !zeroAllowed) {
			err = fmt.Errorf("%q is less than a second", s)
		}
		return d, err
	}, func(d time.Duration) *yaml.Node { return str(formatDuration(d)) })
}

func rate(field *int64) value {
	perSecond := func(s string) (int64, error) { return ParseSize(strings.TrimSuffix(s, "/s")) }
	return scalar(field, perSecond, func(n int64) *yaml.Node { return str(formatSize(n)) })
}
