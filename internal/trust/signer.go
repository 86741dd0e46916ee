package trust

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	sigstore "github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"
)

// signer is a key or a keyless identity that is trusted.
type signer struct {
	name    string
	file    string   // the file that the key came from
	keyless *keyless // nil for a key
	policy  verify.PolicyOption
	// verifiers has one verifier for each signature scheme that the key may have been used with.
	verifiers []*verify.Verifier
}

func loadKeys(path string) ([]signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("public key: %w", err)
	}
	keys, err := parseKeys(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for i := range keys {
		keys[i].file = path
	}
	return keys, nil
}

func parseKeys(data []byte) ([]signer, error) {
	var keys []signer
	for block, rest := pem.Decode(bytes.TrimPrefix(data, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "PRIVATE") {
			return nil, errors.New("this is a private key: give the public one, cosign.pub")
		}
		public, err := cryptoutils.UnmarshalPEMToPublicKey(pem.EncodeToMemory(block))
		if err != nil {
			return nil, err
		}
		key, err := newKey(public)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("this is not a public key in PEM form, as `cosign generate-key-pair` writes; a GPG key goes in a policy")
	}
	return keys, nil
}

// newKey names a key by its hash, which is the same on every machine.
func newKey(public crypto.PublicKey) (signer, error) {
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return signer{}, err
	}
	sum := sha256.Sum256(der)
	key := signer{name: fmt.Sprintf("key sha256:%x", sum[:8]), policy: verify.WithKey()}

	// cosign once used SHA-256 with every key. Now the key decides, and Ed25519
	// may be prehashed.
	old, err := sigstore.LoadVerifier(public, crypto.SHA256)
	if err != nil {
		return signer{}, err
	}
	ways := []sigstore.Verifier{old}
	var prehash []sigstore.LoadOption
	if _, ok := public.(ed25519.PublicKey); ok {
		prehash = append(prehash, options.WithED25519ph())
	}
	if current, err := sigstore.LoadDefaultVerifier(public, prehash...); err == nil {
		ways = append(ways, current)
	}
	for _, way := range ways {
		material := root.NewTrustedPublicKeyMaterial(func(string) (root.TimeConstrainedVerifier, error) {
			return root.NewExpiringKey(way, time.Time{}, time.Time{}), nil
		})
		v, err := verify.NewVerifier(material, verify.WithNoObserverTimestamps())
		if err != nil {
			return signer{}, err
		}
		key.verifiers = append(key.verifiers, v)
	}
	return key, nil
}

// whoSigned returns the name of the signer for whom the entity verifies.
func whoSigned(signers []signer, entity func(keyless bool) (verify.SignedEntity, error), artifact func() verify.ArtifactPolicyOption) (string, error) {
	why := errOtherKey
	for _, s := range signers {
		e, err := entity(s.keyless != nil)
		if err != nil {
			return "", err
		}
		content, err := e.VerificationContent()
		if err != nil {
			return "", err
		}
		cert := content.Certificate()
		if (cert != nil) != (s.keyless != nil) {
			if cert != nil && errors.Is(why, errOtherKey) {
				why = fmt.Errorf("a keyless signature in the name of %s", strings.Join(cryptoutils.GetSubjectAlternateNames(cert), ", "))
			}
			continue
		}
		for _, v := range s.verifiers {
			switch result, err := v.Verify(e, verify.NewPolicy(artifact(), s.policy)); {
			case err == nil && s.keyless != nil:
				return s.keyless.signedBy(result.Signature.Certificate), nil
			case err == nil:
				return s.name, nil
			case s.keyless != nil && !isStaleRoot(why):
				why = s.keyless.explain(e, cert, err)
			}
		}
	}
	return "", why
}

var errOtherKey = errors.New("a signature by another key")
