package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"go.podman.io/image/v5/docker/policyconfiguration"
	"go.podman.io/image/v5/docker/reference"
	podman "go.podman.io/image/v5/signature"
	"go.podman.io/image/v5/types"
	"go.podman.io/storage/pkg/configfile"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/podmanconf"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/sysroot"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// policy is a policy.json. A nil one accepts anything.
type policy struct {
	*podman.Policy
	name   string
	system sysroot.System
}

func loadPolicy(s Settings) (*policy, error) {
	path, name, system := s.Policy, s.Policy, sysroot.System{Etc: s.Etc, Root: s.Root}
	if path == "" && s.Etc != "" {
		var err error
		if path, name, err = findPolicy(system); path == "" {
			return nil, err
		}
	}
	if path == "" {
		if err := podmanconf.Check(configfile.File{Name: "policy", Extension: "json", DoNotLoadDropInFiles: true, EnvironmentName: "CONTAINERS_POLICY_JSON"}); err != nil {
			return nil, fmt.Errorf("signature policy: %w", err)
		}
	}
	p, err := podman.DefaultPolicy(&types.SystemContext{SignaturePolicyPath: path})
	if errors.Is(err, configfile.ErrConfigFileNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("signature policy: %w", err)
	}
	return &policy{Policy: p, name: cmp.Or(name, "containers/policy.json"), system: system}, nil
}

// findPolicy looks where podman would on a system that is not the running one. The path is "" if there is none.
func findPolicy(system sysroot.System) (path, name string, err error) {
	names := []string{"/etc/containers/policy.json"}
	if system.Root != "" {
		names = append(names, "/usr/share/containers/policy.json")
	}
	for _, name := range names {
		if path, found, err := system.Find(name); err != nil {
			return "", "", err
		} else if found {
			return path, name, nil
		}
	}
	return "", "", nil
}

// restricts reports whether the policy says anything about this image. It is false if only a catch-all rule
// applies, and that rule accepts anything.
func (p *policy) restricts(s Subject) bool {
	if p == nil {
		return false
	}
	scopes := pathScopes(s.Path)
	if s.Transport == "docker" {
		scopes = dockerScopes(s.Name)
	}
	_, named := p.rule(s.Transport, slices.DeleteFunc(scopes, func(scope string) bool { return scope == "" }))
	return named || isRestrictive(p.requirements(s))
}

func isRestrictive(rule podman.PolicyRequirements) bool {
	return slices.ContainsFunc(rule, func(r podman.PolicyRequirement) bool { return typeOf(r) != acceptAnything })
}

// check requires each of the rule's requirements to pass, on the index or on the manifest. It
// returns the signers.
func (p *policy) check(ctx context.Context, s Subject) ([]string, error) {
	if p == nil {
		return nil, nil
	}
	var names []string
	for _, r := range p.requirements(s) {
		req, err := newRequirement(r, p.system)
		if err != nil {
			return nil, badSettings(fmt.Errorf("%s: %w", p.name, err))
		}
		switch req.Type {
		case acceptAnything:
		case "signedBy", "sigstoreSigned":
			name, err := req.check(ctx, s, p.name)
			if err != nil {
				return nil, err
			}
			names = append(names, name)
		default:
			return nil, fault.Refused.Errorf(reason.Policy, "%s rejects images from %s: add a rule for them", p.name, cmp.Or(s.Path, nameOf(s.Name)))
		}
	}
	return names, nil
}

func nameOf(name reference.Named) string {
	if name == nil {
		return "files"
	}
	return name.Name()
}

// requirements finds the most specific rule, as podman does.
//
// If no rule covers a file, the rule for the registry name that the file claims applies, so that
// one policy works on both sides of an air gap. Anybody can claim a name, so that rule is not
// used if it accepts anything.
func (p *policy) requirements(s Subject) podman.PolicyRequirements {
	byName, named := p.rule("docker", dockerScopes(s.Name))
	if s.Transport == "docker" && named {
		return byName
	}
	if own, ok := p.rule(s.Transport, pathScopes(s.Path)); ok {
		return own
	}
	if named && isRestrictive(byName) {
		return byName
	}
	return p.Default
}

func (p *policy) rule(transport string, scopes []string) (podman.PolicyRequirements, bool) {
	for _, scope := range scopes {
		if rule, ok := p.Transports[transport][scope]; ok {
			return rule, true
		}
	}
	return nil, false
}

func dockerScopes(name reference.Named) []string {
	if name == nil {
		return nil
	}
	var scopes []string
	if pinned, ok := name.(reference.Digested); ok {
		scopes = append(scopes, name.Name()+"@"+pinned.Digest().String())
	}
	return slices.Concat(scopes, []string{oci.WithoutPin(name).String()}, policyconfiguration.DockerReferenceNamespaces(name), []string{""})
}

func pathScopes(path string) []string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil && path != "" {
		path = resolved
	}
	var scopes []string
	for ; filepath.IsAbs(path) && path != "/"; path = filepath.Dir(path) {
		scopes = append(scopes, path)
	}
	return append(scopes, "")
}

// ReadPolicyKeys reads the files that the policy needs for an image in a
// registry. Load does not, since a distribution's policy may name keys for other
// registries that it does not ship.
func (v *Verifier) ReadPolicyKeys(image string) error {
	name, _ := reference.ParseNormalizedNamed(image) // nil for a file
	if v.policy == nil || name == nil {
		return nil
	}
	for _, r := range v.policy.requirements(Subject{Name: name, Transport: "docker"}) {
		if _, err := newRequirement(r, v.policy.system); err != nil {
			return badSettings(fmt.Errorf("%s: %w", v.policy.name, err))
		}
	}
	return nil
}
