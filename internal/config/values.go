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
	if n.Kind != yaml.ScalarNode {
		return zero, at(n, errors.New("want a single value"))
	}
	s := strings.TrimSpace(n.Value)
	if strings.ContainsFunc(s, unicode.IsControl) {
		return zero, at(n, errors.New("the value holds a line break or a control character"))
	}
	v, err := p(s)
	return v, at(n, err)
}

func tagged(tag, s string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: s}
}

func str(s string) *yaml.Node { return tagged("!!str", s) }

func scalar[T any](field *T, p parser[T], show func(T) string) value {
	return value{
		set: func(n *yaml.Node) (err error) {
			*field, err = p.parse(n)
			return err
		},
		get: func() *yaml.Node { return str(show(*field)) },
	}
}

func same(s string) string { return s }

func nonEmpty(p parser[string]) parser[string] {
	return func(s string) (string, error) {
		if s == "" {
			return "", errors.New("the value is empty")
		}
		return p(s)
	}
}

func required(field *string, p parser[string]) value { return scalar(field, nonEmpty(p), same) }

// optional is text that a later file can take back with "".
func optional(field *string, p parser[string]) value {
	return scalar(field, func(s string) (string, error) {
		if s == "" {
			return "", nil
		}
		return p(s)
	}, same)
}

// address is an optional URL, whose credentials are never printed.
func address(field *string, p parser[string]) value {
	v := optional(field, p)
	v.get = func() *yaml.Node {
		if u, err := url.Parse(*field); err == nil && u.User != nil {
			u.User = url.User("xxxxx")
			return str(u.String())
		}
		return str(*field)
	}
	return v
}

func boolean(field *bool) value {
	v := scalar(field, func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", s)
	}, nil)
	v.get = func() *yaml.Node { return tagged("!!bool", strconv.FormatBool(*field)) }
	return v
}

func number(field *int, least, most int) value {
	v := scalar(field, func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", s, least, most)
		}
		return n, nil
	}, nil)
	v.get = func() *yaml.Node { return tagged("!!int", strconv.Itoa(*field)) }
	return v
}

func duration(field *time.Duration, zeroAllowed bool) value {
	return scalar(field, func(s string) (time.Duration, error) {
		d, err := parseDuration(s)
		if err == nil && d < time.Second && (d != 0 || !zeroAllowed) {
			err = fmt.Errorf("%q is less than a second", s)
		}
		return d, err
	}, formatDuration)
}

func rate(field *int64) value {
	return scalar(field, func(s string) (int64, error) { return ParseSize(strings.TrimSuffix(s, "/s")) }, formatSize)
}
