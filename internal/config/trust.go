package config

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/sysroot"
)

// Trust says whose signature an image needs.
type Trust struct {
	Keys    []string   `yaml:"keys,omitempty"`
	Policy  string     `yaml:"policy,omitempty"`
	Keyless []Identity `yaml:"keyless,omitempty"`
}

// TrustIn resolves the files that the trust settings name inside system, which is not the running one. A file
// that a flag names is still read from this machine.
func (c Config) TrustIn(system sysroot.System) (Config, error) {
	var errs []error
	locate := func(name *string) {
		path, err := system.Path(*name)
		*name, errs = path, append(errs, err)
	}
	c.Trust.Keys, c.Trust.Keyless = slices.Clone(c.Trust.Keys), slices.Clone(c.Trust.Keyless)
	for i := 0; i < len(c.Trust.Keys) && !c.flags.keys; i++ {
		locate(&c.Trust.Keys[i])
	}
	for i := range c.Trust.Keyless {
		locate(&c.Trust.Keyless[i].TrustedRoot)
	}
	if !c.flags.policy {
		locate(&c.Trust.Policy)
		c.policyRoot = system.Root
	}
	return c, fault.Usage.Wrap(reason.TrustSettings, errors.Join(errs...))
}

// PolicyRoot returns the root whose /usr holds the policy, or "" for this machine's.
func (c Config) PolicyRoot() string { return c.policyRoot }

// Identity is a keyless signer.
type Identity struct {
	Issuer           string `yaml:"issuer"`
	Identity         string `yaml:"identity"`
	TrustedRoot      string `yaml:"trustedRoot"`
	SourceRepository string `yaml:"-"` // written as a part of the issuer
}

// forRepository separates an issuer from a source repository, in the files that we write. After a fallback an
// older release reads those files. It would refuse the whole file for an unknown sourceRepository key, and if
// we left the repository out it would trust any. With "ISSUER for REPOSITORY" it can read the file, and no
// certificate matches that one signer.
const forRepository = " for "

// MarshalYAML writes the form that every release can read.
func (id Identity) MarshalYAML() (any, error) {
	type fields Identity
	if id.SourceRepository != "" {
		id.Issuer += forRepository + id.SourceRepository
	}
	return fields(id), nil
}

func (id *Identity) keys(file parser[string]) []key {
	return []key{
		{"trust.keyless.issuer", required(&id.Issuer, anyText)},
		{"trust.keyless.identity", required(&id.Identity, anyText)},
		{"trust.keyless.trustedRoot", required(&id.TrustedRoot, file)},
		{"trust.keyless.sourceRepository", required(&id.SourceRepository, anyText)},
	}
}

func parseIdentity(n *yaml.Node, file parser[string]) (id Identity, err error) {
	if err := newDecoder(id.keys(file)).section("trust.keyless", n); err != nil {
		return id, err
	}
	if id.Issuer == "" || id.Identity == "" || id.TrustedRoot == "" {
		return id, at(n, errors.New("each signer needs issuer, identity and trustedRoot"))
	}
	// Elsewhere a key with no value counts as not set. Here that would trust any repository, so refuse it.
	for pair := range slices.Chunk(n.Content, 2) {
		if resolveAlias(pair[0]).Value == "sourceRepository" && id.SourceRepository == "" {
			return id, at(pair[0], errors.New("sourceRepository has no value: give its URL, or remove the key to accept any repository"))
		}
	}
	if issuer, repository, ok := strings.Cut(id.Issuer, forRepository); ok {
		if id.SourceRepository != "" {
			return id, at(n, errors.New("both issuer and sourceRepository name a repository: keep one"))
		}
		id.Issuer, id.SourceRepository = strings.TrimSpace(issuer), strings.TrimSpace(repository)
	}
	return id, nil
}

func identities(field *[]Identity, file parser[string]) value {
	parse := func(n *yaml.Node) (Identity, error) { return parseIdentity(n, file) }
	show := func(id Identity) *yaml.Node {
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, k := range id.keys(file) {
			if v := k.get(); v.Value != "" {
				n.Content = append(n.Content, str(lastPart(k.name)), v)
			}
		}
		return n
	}
	return list(field, func(n *yaml.Node) ([]Identity, error) { return parseAll(items(n), parse) }, show)
}
