package flow

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/persist/reset"
)

// settingsFiles lists all that says which images the node takes, and that lets it reach its registry
// and its cluster. A reset must neither turn signatures off nor cut the node off. Not each of the files need exist.
func settingsFiles(s *session, view reset.View) (files, warnings []string, err error) {
	c, etc, err := s.config()
	if err != nil {
		return nil, nil, fmt.Errorf("%w; a reset keeps the settings, so mend them first", err)
	}
	// Offline, the configuration has the paths of the mounted disk.
	onNode := func(file string) string {
		if rest, ok := strings.CutPrefix(file, etc+"/"); ok && etc != "" {
			return "/etc/" + rest
		}
		return file
	}
	kubeconfig, policy := onNode(c.Reboot.Kubernetes.Kubeconfig), onNode(cmp.Or(c.Trust.Policy, "/etc/containers/policy.json"))
	files = []string{"/etc/osupgrade", "/etc/containers", "/etc/docker/certs.d", kubeconfig, policy, onNode(c.AuthFile)}
	for _, key := range c.Trust.Keys {
		files = append(files, onNode(key))
	}
	for _, id := range c.Trust.Keyless {
		files = append(files, onNode(id.TrustedRoot))
	}
	for _, source := range []struct {
		file  string
		named func(content []byte) ([]string, error)
	}{{kubeconfig, filesOfKubeconfig}, {policy, filesOfPolicy}} {
		content, err := view.ReadFile(source.file)
		if fault.IsIO(err) {
			return nil, nil, err
		} else if err != nil {
			continue
		}
		named, err := source.named(content)
		if err != nil {
			// The parser's message may quote a secret.
			warnings = append(warnings, source.file+" cannot be parsed, so the files that it names are not kept: add them with --keep")
		}
		for _, file := range named {
			if !path.IsAbs(file) {
				file = path.Join(path.Dir(source.file), file)
			}
			files = append(files, file)
		}
	}
	return files, warnings, nil
}

// filesOfKubeconfig lists its certificates, keys, tokens and credential helpers.
func filesOfKubeconfig(content []byte) (files []string, err error) {
	config, err := clientcmd.Load(content)
	if err != nil {
		return nil, err
	}
	for _, file := range clientcmd.GetConfigFileReferences(config) {
		if *file != "" {
			files = append(files, *file)
		}
	}
	return files, nil
}

// filesOfPolicy lists the keys and certificates of a policy.json. Each member that names
// files ends in Path or Paths, as keyPath and rekorPublicKeyPaths do.
func filesOfPolicy(content []byte) ([]string, error) {
	var policy any
	err := json.Unmarshal(content, &policy, jsontext.AllowDuplicateNames(true))
	return pathsIn("", policy), err
}

func pathsIn(member string, value any) (files []string) {
	switch value := value.(type) {
	case string:
		if value != "" && strings.HasSuffix(strings.TrimSuffix(member, "s"), "Path") {
			return []string{value}
		}
	case []any:
		for _, item := range value {
			files = append(files, pathsIn(member, item)...)
		}
	case map[string]any:
		for name, item := range value {
			files = append(files, pathsIn(name, item)...)
		}
	}
	slices.Sort(files)
	return files
}
