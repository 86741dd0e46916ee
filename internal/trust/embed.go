package trust

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp/armor"
	podman "go.podman.io/image/v5/signature"
)

// StandalonePolicy returns the policy with the content of each file that it names
// in place of the name, so that it means the same on another machine.
func StandalonePolicy(s Settings) ([]byte, error) {
	p, err := loadPolicy(s)
	if err != nil || p == nil {
		return nil, badSettings(err)
	}
	var failures []error
	embed := func(rule podman.PolicyRequirements) []json.RawMessage {
		embedded := make([]json.RawMessage, len(rule))
		for i, r := range rule {
			embedded[i], err = embedKeys(r, p.etc)
			failures = append(failures, err)
		}
		return embedded
	}
	out := struct {
		Default    []json.RawMessage                       `json:"default"`
		Transports map[string]map[string][]json.RawMessage `json:"transports"`
	}{embed(p.Default), map[string]map[string][]json.RawMessage{}}
	for transport, scopes := range p.Transports {
		out.Transports[transport] = map[string][]json.RawMessage{}
		for scope, rule := range scopes {
			out.Transports[transport][scope] = embed(rule)
		}
	}
	if err := errors.Join(failures...); err != nil {
		return nil, badSettings(fmt.Errorf("%s: %w", p.name, err))
	}
	data, err := json.MarshalIndent(out, "", "  ")
	return append(data, '\n'), err
}

func embedKeys(r podman.PolicyRequirement, etc string) (json.RawMessage, error) {
	raw, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	return embedder{etc: etc, gpg: typeOf(r) == "signedBy"}.object(raw)
}

// embedder relies on the policy format's own pattern: each xPath has an xData,
// and each xPaths an xDatas. Only signedBy lacks keyDatas, and takes one keyring.
type embedder struct {
	etc string
	gpg bool
}

func (e embedder) object(raw json.RawMessage) (json.RawMessage, error) {
	var in map[string]json.RawMessage
	if err := json.Unmarshal(raw, &in); err != nil {
		return nil, err
	}
	out := map[string]json.RawMessage{}
	for key, value := range in {
		var err error
		if stem, ok := strings.CutSuffix(key, "Path"); ok {
			out[stem+"Data"], err = e.files(fmt.Appendf(nil, "[%s]", value), true)
		} else if stem, ok := strings.CutSuffix(key, "Paths"); ok && e.gpg {
			out[stem+"Data"], err = e.files(value, true)
		} else if ok {
			out[stem+"Datas"], err = e.files(value, false)
		} else if key == "fulcio" || key == "pki" {
			out[key], err = e.object(value)
		} else {
			out[key] = value
		}
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(out)
}

func (e embedder) files(list json.RawMessage, join bool) (json.RawMessage, error) {
	var paths []string
	if err := json.Unmarshal(list, &paths); err != nil {
		return nil, err
	}
	contents := make([][]byte, len(paths))
	for i, path := range paths {
		var err error
		if contents[i], err = e.read(path); err != nil {
			return nil, err
		}
	}
	if join {
		return json.Marshal(bytes.Join(contents, nil))
	}
	return json.Marshal(contents)
}

func (e embedder) read(path string) ([]byte, error) {
	if rest, ok := strings.CutPrefix(path, "/etc/"); ok && e.etc != "" {
		path = filepath.Join(e.etc, rest)
	}
	data, err := os.ReadFile(path)
	if err != nil || !e.gpg {
		return data, err
	}
	// Keyrings can be joined only in their binary form.
	if block, err := armor.Decode(bytes.NewReader(data)); err == nil {
		return io.ReadAll(block.Body)
	}
	return data, nil
}
