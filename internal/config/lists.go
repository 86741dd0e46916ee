package config

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// items returns the items of a list. A single value counts as a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	nodes := make([]*yaml.Node, len(n.Content))
	for i, item := range n.Content {
		nodes[i] = resolveAlias(item)
	}
	return nodes
}

func parseAll[T any](nodes []*yaml.Node, parse func(*yaml.Node) (T, error)) ([]T, error) {
	all := make([]T, len(nodes))
	for i, n := range nodes {
		var err error
		if isNull(n) {
			return nil, at(n, errors.New("the list has an empty item"))
		}
		if all[i], err = parse(n); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func list[T any](field *[]T, parse func(*yaml.Node) ([]T, error), show func(T) *yaml.Node) value {
	return bind(field, parse, func(all []T) *yaml.Node {
		if all == nil {
			return tagged("!!null", "null")
		}
		n := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, item := range all {
			n.Content = append(n.Content, show(item))
		}
		return n
	})
}

func texts(field *[]string, p parser[string]) value {
	return list(field, func(n *yaml.Node) ([]string, error) { return parseAll(items(n), nonEmpty(p).parse) }, str)
}

func commaList(field *string) value {
	return bind(field, func(n *yaml.Node) (string, error) {
		all, err := parseAll(items(n), parser[string](anyText).parse)
		return strings.Join(all, ","), err
	}, str)
}

// splitByComma reports whether two neighbours in a list may be one unquoted
// value that YAML has cut at a comma.
func splitByComma(list, a, b *yaml.Node) bool {
	return list.Style == yaml.FlowStyle && a.Kind == yaml.ScalarNode && b.Kind == yaml.ScalarNode && a.Style == 0 && b.Style == 0
}

// windows rejoins [Sat,Sun 23:00-02:00], which YAML reads as two items. That is never ambiguous, since days
// without a time are not a window.
func windows(field *[]reboot.Window) value {
	return list(field, func(n *yaml.Node) ([]reboot.Window, error) {
		var joined []*yaml.Node
		for _, item := range items(n) {
			if last := len(joined) - 1; last >= 0 && splitByComma(n, joined[last], item) && !strings.Contains(joined[last].Value, ":") {
				whole := *joined[last]
				whole.Value += "," + item.Value
				joined[last] = &whole
				continue
			}
			joined = append(joined, item)
		}
		return parseAll(joined, parser[reboot.Window](reboot.ParseWindow).parse)
	}, str)
}

// kernelArgs refuses [console=ttyS0,115200], which YAML reads as two arguments.
func kernelArgs(field *[]string) value {
	return list(field, func(n *yaml.Node) ([]string, error) {
		nodes := items(n)
		for i := 1; i < len(nodes); i++ {
			a, b := nodes[i-1], nodes[i]
			touching := a.Line == b.Line && a.Column+utf8.RuneCountInString(a.Value)+1 == b.Column
			if splitByComma(n, a, b) && touching && strings.Contains(a.Value, "=") && !strings.Contains(b.Value, "=") {
				return nil, at(a, fmt.Errorf("YAML splits %q at the comma: quote it if it is one argument, or put a space after the comma", a.Value+","+b.Value))
			}
		}
		return parseAll(nodes, nonEmpty(anyText).parse)
	}, str)
}
