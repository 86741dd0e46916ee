package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// YAML prints every key that is in effect, each with the place that set it.
// Credentials in URLs are hidden; otherwise it loads as the same configuration.
func (c Config) YAML() ([]byte, error) { return encode(c.tree()) }

// MarshalJSON gives the same keys as YAML does.
func (c Config) MarshalJSON() ([]byte, error) {
	var keys map[string]any
	if err := c.tree().Decode(&keys); err != nil {
		return nil, err
	}
	return json.Marshal(keys)
}

func (c Config) tree() *yaml.Node {
	root := &yaml.Node{Kind: yaml.MappingNode}
	for _, k := range c.keys(anyText) {
		parent, parts := root, strings.Split(k.name, ".")
		for _, part := range parts[:len(parts)-1] {
			// The schema lists a section's keys together, so only the last section can match.
			if n := len(parent.Content); n == 0 || parent.Content[n-2].Value != part {
				parent.Content = append(parent.Content, str(part), &yaml.Node{Kind: yaml.MappingNode})
			}
			parent = parent.Content[len(parent.Content)-1]
		}
		v := k.get()
		v.LineComment = c.origin(k.name)
		parent.Content = append(parent.Content, str(lastPart(k.name)), v)
	}
	return root
}

func (c Config) origin(name string) string {
	var places []string
	for _, p := range slices.Backward(c.origins[name]) {
		places = append(places, p.String())
	}
	return strings.Join(places, ", which overrides ")
}

func encode(n *yaml.Node) ([]byte, error) {
	var b bytes.Buffer
	e := yaml.NewEncoder(&b)
	e.SetIndent(2)
	err := errors.Join(e.Encode(n), e.Close())
	return b.Bytes(), err
}

// Install is what `osupgrade install` leaves on the node, as 00-install.yaml.
type Install struct {
	Image      string   `yaml:"image,omitempty"`
	Trust      Trust    `yaml:"trust,omitempty"`
	TLSVerify  *bool    `yaml:"tlsVerify,omitempty"`
	AuthFile   string   `yaml:"authFile,omitempty"`
	KernelArgs []string `yaml:"kernelArgs,omitempty"`
	Persist    []string `yaml:"persist,omitempty"`
}

// Marshal gives the file's content. It refuses what Load would refuse.
func (i Install) Marshal() ([]byte, error) {
	var n yaml.Node
	if err := n.Encode(i); err != nil {
		return nil, err
	}
	n.HeadComment = "Written by osupgrade install. These keys override config.yaml:\nchange them here, or in a file of this directory with a later name."
	data, err := encode(&n)
	if err != nil {
		return nil, err
	}
	c := Config{origins: map[string][]place{}}
	return data, c.apply(installFile, data, Source{})
}
