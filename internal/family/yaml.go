package family

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// template is a cloud-config file that can be edited. The family's program fills in each {{ action }} before it parses
// the file, so plain words take their places here.
type template struct {
	document, top *yaml.Node
	// actions alternates between such a word and its action.
	actions []string
}

var action = regexp.MustCompile(`(?s)\{\{.*?\}\}`)

func parseTemplate(text []byte) (template, error) {
	t := template{document: &yaml.Node{}, top: &yaml.Node{}}
	text = action.ReplaceAllFunc(text, func(found []byte) []byte {
		word := fmt.Sprintf("OSUPGRADE_ACTION_%d_", len(t.actions))
		t.actions = append(t.actions, word, string(found))
		return []byte(word)
	})
	if err := errors.Join(checkYAML(text), yaml.Unmarshal(text, t.document)); err != nil {
		return t, err
	}
	if len(t.document.Content) > 0 {
		t.top = t.document.Content[0]
	}
	return t, nil
}

// checkYAML also refuses an alias that contains itself, or whose anchor is missing.
func checkYAML(text []byte) error { return yaml.Unmarshal(text, new(any)) }

func (t template) text() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(t.document), encoder.Close(), checkYAML(out.Bytes())); err != nil {
		return nil, err
	}
	return []byte(strings.NewReplacer(t.actions...).Replace(out.String())), nil
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// itemsOf returns nothing for a node that is not a list.
func itemsOf(list *yaml.Node) []*yaml.Node {
	if list.Kind != yaml.SequenceNode {
		return nil
	}
	return list.Content
}

// withMerged returns a mapping and those that it includes with "<<".
func withMerged(node *yaml.Node) (mappings []*yaml.Node) {
	if node = followAlias(node); node.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].Value == "<<" {
			for _, included := range append([]*yaml.Node{pair[1]}, itemsOf(pair[1])...) {
				mappings = append(mappings, withMerged(included)...)
			}
		}
	}
	return append(mappings, node)
}

// pairsOf yields the keys and values of a mapping: first those that it includes, and then its own.
func pairsOf(node *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		for _, mapping := range withMerged(node) {
			for pair := range slices.Chunk(mapping.Content, 2) {
				if pair[0].Value != "<<" && !yield(pair[0].Value, followAlias(pair[1])) {
					return
				}
			}
		}
	}
}

func valuesOf(mapping *yaml.Node, key string) (values []*yaml.Node) {
	for name, value := range pairsOf(mapping) {
		if name == key {
			values = append(values, value)
		}
	}
	return values
}

func textOf(mapping *yaml.Node, key string) (text string) {
	for _, value := range valuesOf(mapping, key) {
		text = value.Value
	}
	return text
}

func deleteKey(node *yaml.Node, key string) {
	for _, mapping := range withMerged(node) {
		var kept []*yaml.Node
		for pair := range slices.Chunk(mapping.Content, 2) {
			if pair[0].Value != key {
				kept = append(kept, pair...)
			}
		}
		mapping.Content = kept
	}
}
