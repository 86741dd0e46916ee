package image

import (
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/trust"
)

// The classes of error, for errors.Is. Any other is a plain failure.
var (
	// ErrSettings is a wrong name, key, policy or other setting.
	ErrSettings error = fault.Usage
	// ErrRefused is the image's fault, and trying again will not mend it.
	ErrRefused error = fault.Refused
	// ErrLater is the network's, the registry's or the clock's.
	ErrLater error = fault.Later
)

// Trust says who must have signed an image. The policy must pass, and if there
// are keys or keyless identities, so must one of them.
type Trust struct {
	// Keys are files of cosign public keys.
	Keys    []string
	Keyless []Identity
	// Policy is a containers-policy.json. The default is podman's, if there is one.
	Policy string
	// Etc, if set, stands for /etc in the default policy's path and in the
	// paths within a policy. It serves a system that is not the running one.
	Etc string
	// Root, if set beside Etc, holds that system's usr, which then stands for /usr in the same way.
	Root string
}

// Restricts reports whether the settings say anything of an image: they ask for a signature,
// reject it, or have a rule that names its place. It asks no registry.
func (t Trust) Restricts(name string) (bool, error) {
	l, err := parseName(name)
	if err != nil {
		return false, err
	}
	verifier, err := trust.Load(t.settings())
	if err != nil {
		return false, err
	}
	return verifier.Restricts(trust.Subject{Name: l.named, Transport: l.transport, Path: l.path}), nil
}

// Identity is a keyless signer.
type Identity struct {
	// Issuer and Identity must equal those in the signer's certificate. An
	// Identity that is a URL may end in /* or @*, which stands for any rest.
	Issuer, Identity string
	// TrustedRoot is a Sigstore trusted_root.json.
	TrustedRoot string
	// SourceRepository, if set, is the URL of the repository that the signer must
	// have run for. Set it for a reusable workflow: its Identity is the same
	// whichever repository calls it.
	SourceRepository string
}

// StandalonePolicy returns the policy with the keys and certificates that it
// names embedded, as one file for another machine. It is nil if there is no policy.
func (t Trust) StandalonePolicy() ([]byte, error) { return trust.StandalonePolicy(t.settings()) }

func (t Trust) settings() trust.Settings {
	s := trust.Settings{Keys: t.Keys, Policy: t.Policy, Etc: t.Etc, Root: t.Root}
	for _, id := range t.Keyless {
		s.Keyless = append(s.Keyless, trust.Identity(id))
	}
	return s
}
