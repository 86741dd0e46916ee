package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// lineError is an error at one line of a file.
type lineError struct {
	line int
	key  string
	err  error
}

func (e *lineError) Error() string {
	if e.key == "" {
		return e.err.Error()
	}
	return e.key + ": " + e.err.Error()
}

func at(n *yaml.Node, err error) error {
	if err == nil {
		return nil
	}
	return &lineError{line: n.Line, err: err}
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// decoder sets keys from one document, and remembers the line of each.
type decoder struct {
	keys  []key
	lines map[string]int
}

func newDecoder(keys []key) *decoder { return &decoder{keys: keys, lines: map[string]int{}} }

func (d *decoder) section(name string, n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return &lineError{n.Line, name, fmt.Errorf("want keys, each with a colon and a space after it, such as %q", d.children(name)[0]+": ")}
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		k, child := pair[0], resolveAlias(pair[0]).Value
		if !slices.Contains(d.children(name), child) {
			return at(k, d.unknown(name, child))
		}
		if line, twice := seen[child]; twice {
			return at(k, fmt.Errorf("%s is already set on line %d: keep one", join(name, child), line))
		}
		seen[child] = k.Line
		// Treat a key whose values are all commented out as not set.
		if v := resolveAlias(pair[1]); !isNull(v) {
			if err := d.entry(join(name, child), k.Line, v); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *decoder) entry(name string, line int, n *yaml.Node) error {
	i := slices.IndexFunc(d.keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return d.section(name, n)
	}
	d.lines[name] = line
	err := d.keys[i].set(n)
	if e, ok := errors.AsType[*lineError](err); ok && e.key == "" {
		e.key = name
	}
	return err
}

// children lists the names that are valid directly under a section.
func (d *decoder) children(section string) []string {
	var names []string
	for _, k := range d.keys {
		if rest, ok := strings.CutPrefix(k.name, join(section, "")); ok {
			child, _, _ := strings.Cut(rest, ".")
			names = append(names, child)
		}
	}
	return slices.Compact(names)
}

// unknown returns the error for an unknown key. It suggests a key of this section with a similar spelling, or
// else the same key at another depth.
func (d *decoder) unknown(section, name string) error {
	if outer, inner, dotted := strings.Cut(name, "."); dotted && slices.ContainsFunc(d.keys, func(k key) bool { return k.name == join(section, name) }) {
		return fmt.Errorf("a key has no dots: write %q on one line, and %q indented on the next", outer+":", inner+":")
	}
	lower := strings.ToLower(text.Clip(name, 64))
	cost := func(candidate string) int { return levenshtein.ComputeDistance(lower, strings.ToLower(candidate)) }
	nearest := slices.MinFunc(d.children(section), func(a, b string) int { return cost(a) - cost(b) })
	if cost(nearest) > 1 {
		for _, k := range d.keys {
			if start := strings.Index("."+strings.ToLower(k.name)+".", "."+lower+"."); start >= 0 {
				return fmt.Errorf("unknown key %q: the nearest valid key is %s (check the nesting)", join(section, name), k.name[:start+len(lower)])
			}
		}
	}
	return fmt.Errorf("unknown key %q: the nearest valid key is %s", join(section, name), join(section, nearest))
}

func join(section, name string) string {
	if section == "" {
		return name
	}
	return section + "." + name
}

func lastPart(name string) string { return name[strings.LastIndex(name, ".")+1:] }
