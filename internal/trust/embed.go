package trust

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	podman "go.podman.io/image/v5/signature"

	"github.com/osupgrade/osupgrade/internal/base/sysroot"
)

// StandalonePolicy returns the policy with the content of each file that it names
// in place of the name, so that it means the same on another machine.
func StandalonePolicy(s Settings) ([]byte, error) {
	p, err := loadPolicy(s)
	if err != nil || p == nil {
		return nil, badSettings(err)
	}
	rules := []podman.PolicyRequirements{p.Default}
	for _, scopes := range p.Transports {
		rules = slices.AppendSeq(rules, maps.Values(scopes))
	}
	for _, rule := range rules {
		for i, r := range rule {
			rule[i] = embedder{r, p.system}
		}
	}
	data, err := json.MarshalIndent(p.Policy, "", "  ")
	if err != nil {
		return nil, badSettings(fmt.Errorf("%s: %w", p.name, errors.Unwrap(err)))
	}
	return append(data, '\n'), nil
}

// embedder is a requirement that marshals with its files read in.
type embedder struct {
	podman.PolicyRequirement
	system sysroot.System
}

func (e embedder) isGPG() bool { return typeOf(e.PolicyRequirement) == "signedBy" }

func (e embedder) MarshalJSON() ([]byte, error) {
	raw, err := json.Marshal(e.PolicyRequirement)
	if err != nil {
		return nil, err
	}
	return e.object(raw)
}

// object embeds the files that one JSON object names. It relies on a pattern of the policy format: each xPath
// member has an xData form, and each xPaths an xDatas. The exception is signedBy, which has no keyDatas, so
// its keys are joined into one keyring.
func (e embedder) object(raw []byte) ([]byte, error) {
	var in map[string]json.RawMessage
	if err := json.Unmarshal(raw, &in); err != nil {
		return nil, err
	}
	out := map[string]json.RawMessage{}
	for key, value := range in {
		var err error
		if stem, ok := strings.CutSuffix(key, "Path"); ok {
			out[stem+"Data"], err = e.files(fmt.Appendf(nil, "[%s]", value), true)
		} else if stem, ok := strings.CutSuffix(key, "Paths"); ok && e.isGPG() {
			out[stem+"Data"], err = e.files(value, true)
		} else if ok {
			out[stem+"Datas"], err = e.files(value, false)
		} else if key == "keyData" && e.isGPG() {
			out[key], err = inlineKeyring(value)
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
	path, err := e.system.Path(path)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if err != nil || !e.isGPG() {
		return data, err
	}
	if data, err = binaryKeyring(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// inlineKeyring treats keys in the policy itself as those in a file.
func inlineKeyring(value json.RawMessage) (json.RawMessage, error) {
	var data []byte
	if err := json.Unmarshal(value, &data); err != nil {
		return nil, err
	}
	keyring, err := binaryKeyring(data)
	if err != nil {
		return nil, fmt.Errorf("keyData: %w", err)
	}
	return json.Marshal(keyring)
}
