package trust

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"go.podman.io/image/v5/directory"
	"go.podman.io/image/v5/docker"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/image"
	podman "go.podman.io/image/v5/signature"
	"go.podman.io/image/v5/types"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/base/sysroot"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

const acceptAnything = "insecureAcceptAnything"

// requirement is one requirement of a policy, with its keys read in.
type requirement struct {
	Type     string
	KeyData  []byte
	KeyDatas [][]byte
	Fulcio   struct{ OIDCIssuer, SubjectEmail string }
	PKI      struct{ SubjectEmail, SubjectHostname string }

	alone *podman.Policy // a policy of this requirement only
}

func typeOf(r podman.PolicyRequirement) string {
	var head struct{ Type string }
	raw, _ := json.Marshal(r)
	_ = json.Unmarshal(raw, &head)
	return head.Type
}

func newRequirement(r podman.PolicyRequirement, system sysroot.System) (*requirement, error) {
	raw, err := embedder{r, system}.MarshalJSON()
	if err != nil {
		return nil, err
	}
	req := &requirement{}
	if err := json.Unmarshal(raw, req); err != nil {
		return nil, err
	}
	req.alone, err = podman.NewPolicyFromBytes(fmt.Appendf(nil, `{"default":[%s]}`, raw))
	return req, err
}

// check gives the library one signature at a time, since it does not say which it accepted.
func (r *requirement) check(ctx context.Context, s Subject, policyName string) (string, error) {
	gpg := r.Type == "signedBy"
	places := []place{cosignTag, lookaside, referrers}
	if gpg {
		places = places[1:]
	}
	var o outcome
	var clock error
	for found, doc := range s.Signatures.searches() {
		for _, p := range places {
			for _, sig := range found.signatures(ctx, doc, &o, p) {
				switch {
				case sig.isBundle():
					o.note("a cosign bundle, which --key can check and a policy cannot")
				case sig.isGPG() != gpg:
					o.note("a signature of another kind")
				default:
					refusal, err := r.judge(ctx, doc, sig, s.Name)
					if err != nil || refusal == nil {
						return r.signerName(sig, doc), err
					}
					o.reject(r.inPlainWords(refusal, sig, doc))
					if gpg {
						clock = cmp.Or(clock, checkClock(sig.data, r.KeyData))
					}
				}
			}
		}
	}
	if gpg && s.Path == "" {
		o.remedy = "name its lookaside in /etc/containers/registries.d"
	}
	return "", cmp.Or(clock, o.explain(ctx, s, fmt.Sprintf("a signer of the %s rule in %s", r.Type, policyName)))
}

// inPlainWords rewrites the library's error for a signature by another key, which otherwise
// speaks of ASN.1 or of entities.
func (r *requirement) inPlainWords(refusal error, sig signature, doc *oci.Document) error {
	if r.Type == "signedBy" {
		keys, _ := openpgp.ReadKeyRing(bytes.NewReader(r.KeyData))
		if message, err := openpgp.ReadMessage(bytes.NewReader(sig.data), keys, nil, nil); err == nil && message.IsSigned && message.SignedBy == nil {
			return fmt.Errorf("%w, GPG key %016X", errOtherKey, message.SignedByKeyId)
		}
	} else if keys := r.keys(); len(keys) > 0 {
		if _, err := sig.verify(keys, doc.Digest, nil); errors.Is(err, errOtherKey) {
			return err
		}
	}
	return fmt.Errorf("a signature that the rule rejects: %w", refusal)
}

// keys lists the public keys of a sigstoreSigned rule.
func (r *requirement) keys() (all []signer) {
	for _, data := range append(r.KeyDatas, r.KeyData) {
		keys, _ := parseKeys(data) // a keyless rule has none
		all = append(all, keys...)
	}
	return all
}

// checkClock returns a clock error if a trusted key made the signature, and its date is in the future, which
// OpenPGP rejects. It only chooses the error, and never accepts a signature.
func checkClock(sig, keyring []byte) error {
	keys, _ := openpgp.ReadKeyRing(bytes.NewReader(keyring))
	message, err := openpgp.ReadMessage(bytes.NewReader(sig), keys, nil, nil)
	if err != nil {
		return nil
	}
	// The signature comes after the text.
	_, _ = io.CopyN(io.Discard, message.UnverifiedBody, maxSignatureSize)
	if message.Signature == nil || !time.Now().Before(message.Signature.CreationTime) {
		return nil
	}
	return fault.Later.Errorf(reason.Clock, "this machine's clock says %s UTC, before the image was signed (%s UTC): set the clock, or wait for time synchronisation",
		time.Now().UTC().Format(time.DateTime), message.Signature.CreationTime.UTC().Format(time.DateTime))
}

// The library stores a cosign signature behind this header, and a GPG one as it is.
const storedSigstore = "\x00sigstore-json\n"

func (s signature) isGPG() bool {
	return s.MediaType == simpleType && len(s.data) > 0 && s.data[0] != storedSigstore[0]
}

func (s signature) stored() ([]byte, error) {
	if s.MediaType == simpleType {
		return s.data, nil
	}
	raw, err := json.Marshal(struct {
		MIMEType    string            `json:"mimeType"`
		Payload     []byte            `json:"payload"`
		Annotations map[string]string `json:"annotations"`
	}{legacyType, s.data, s.Annotations})
	return append([]byte(storedSigstore), raw...), err
}

// judge has the library check one signature, by writing it and the manifest as a dir: image. The library
// accepts cosign signatures only from its own transports, and its registry client would resolve the tag again.
func (r *requirement) judge(ctx context.Context, doc *oci.Document, sig signature, name reference.Named) (refusal, err error) {
	dir, err := scratch.NewDirectory(os.TempDir(), scratch.Policy)
	if err != nil {
		return nil, fmt.Errorf("checking the signature policy: %w", err)
	}
	defer func() { err = errors.Join(err, dir.Remove()) }()
	stored, err := sig.stored()
	if err != nil {
		return nil, err
	}
	for name, data := range map[string][]byte{"manifest.json": doc.Raw, "signature-1": stored} {
		if err := os.WriteFile(filepath.Join(dir.Path, name), data, 0o600); err != nil {
			return nil, fmt.Errorf("checking the signature policy: %w", err)
		}
	}
	ref, err := directory.NewReference(dir.Path)
	if err != nil {
		return nil, err
	}
	source, err := ref.NewImageSource(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	var img types.UnparsedImage = image.UnparsedInstance(source, nil)
	if name != nil {
		if ref, err = docker.NewReference(oci.WithoutPin(name)); err != nil {
			return nil, err
		}
		img = image.UnparsedInstanceWithReference(img, ref)
	}
	policy, err := podman.NewPolicyContext(r.alone)
	if err != nil {
		return nil, err
	}
	defer func() { _ = policy.Destroy() }()
	if allowed, err := policy.IsRunningImageAllowed(ctx, img); !allowed {
		return cmp.Or(err, errors.New("not allowed")), nil
	}
	return nil, nil
}

// signerName names the maker of a signature that the library has accepted.
func (r *requirement) signerName(sig signature, doc *oci.Document) string {
	switch {
	case r.Type == "signedBy":
		if gpg, _, err := podman.NewEphemeralGPGSigningMechanism(r.KeyData); err == nil {
			defer gpg.Close()
			if _, fingerprint, err := gpg.Verify(sig.data); err == nil {
				return "GPG key " + fingerprint
			}
		}
	case r.Fulcio.SubjectEmail != "":
		return Identity{Identity: r.Fulcio.SubjectEmail, Issuer: r.Fulcio.OIDCIssuer}.name()
	case r.PKI.SubjectEmail+r.PKI.SubjectHostname != "":
		return "certificate of " + cmp.Or(r.PKI.SubjectEmail, r.PKI.SubjectHostname)
	}
	if name, err := sig.verify(r.keys(), doc.Digest, nil); err == nil {
		return name
	}
	return "a key of the policy"
}
