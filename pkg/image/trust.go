package image

import (
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/trust"
)

// The classes of error, for errors.Is. Any other error is a plain failure.
var (
	// ErrSettings means that a name, key, policy or other setting is wrong.
	ErrSettings error = fault.Usage
	// ErrRefused means that the image is at fault. Trying again will not help.
	ErrRefused error = fault.Refused
	// ErrLater means that the network, the registry or the clock is at fault. Trying again may help.
	ErrLater error = fault.Later
)

// Trust says who must have signed an image. The policy must accept it. If there are keys or keyless identities,
// one of them must also have signed it.
type Trust struct {
	// Keys are files of cosign public keys.
	Keys    []string
	Keyless []Identity
	// Policy is a containers-policy.json. The default is podman's, if there is one.
	Policy string
	// Etc, if set, is used in place of /etc, both for the default policy and for the paths within a policy. It is for
	// a system that is not the running one.
	Etc string
	// Root, if set with Etc, is the directory that contains that system's usr, which is then used in place of /usr.
	Root string
}

// Restricts reports whether the settings apply to an image: they require a signature, reject it, or have a rule
// for its registry or repository. It makes no request.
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
	// Issuer and Identity must equal those in the signer's certificate. An Identity that is a URL may end in /* or @*,
	// where the * matches anything.
	Issuer, Identity string
	// TrustedRoot is a Sigstore trusted_root.json.
	TrustedRoot string
	// SourceRepository, if set, is the URL of the repository for which the signer must have run. Set it for a reusable
	// workflow, whose Identity is the same whichever repository calls it.
	SourceRepository string
}

// StandalonePolicy returns the policy with its keys and certificates embedded, as a single file for another
// machine. It returns nil if there is no policy.
func (t Trust) StandalonePolicy() ([]byte, error) { return trust.StandalonePolicy(t.settings()) }

func (t Trust) settings() trust.Settings {
	s := trust.Settings{Keys: t.Keys, Policy: t.Policy, Etc: t.Etc, Root: t.Root}
	for _, id := range t.Keyless {
		s.Keyless = append(s.Keyless, trust.Identity(id))
	}
	return s
}
