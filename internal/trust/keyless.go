package trust

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"
)

// Identity is a keyless signer, and the file of the authorities that vouch for it.
// SourceRepository is optional.
type Identity struct{ Issuer, Identity, TrustedRoot, SourceRepository string }

// keyless holds the settings that only a keyless signer has.
type keyless struct {
	Identity
	certificate verify.CertificateIdentity
	root        *root.TrustedRoot
}

// loadIdentity requires a proof from each kind of log that the trusted root lists. The time of signing comes
// from a log or a timestamp, never from our clock.
func loadIdentity(id Identity) (signer, error) {
	if id.Issuer == "" || id.Identity == "" || id.TrustedRoot == "" {
		return signer{}, errors.New("a keyless signer needs an issuer, an identity and a trusted root")
	}
	who, err := id.matcher()
	if err != nil {
		return signer{}, err
	}
	trusted, err := root.NewTrustedRootFromPath(id.TrustedRoot)
	if err != nil {
		return signer{}, fmt.Errorf("trusted root %s: %w", id.TrustedRoot, err)
	}
	demands := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if len(trusted.RekorLogs()) > 0 {
		demands = append(demands, verify.WithTransparencyLog(1))
	}
	if len(trusted.CTLogs()) > 0 {
		demands = append(demands, verify.WithSignedCertificateTimestamps(1))
	}
	v, err := verify.NewVerifier(trusted, demands...)
	return signer{
		name: id.name(), keyless: &keyless{id, who, trusted},
		policy: verify.WithCertificateIdentity(who), verifiers: []*verify.Verifier{v},
	}, err
}

// matcher says what the signer's certificate must hold.
func (id Identity) matcher() (who verify.CertificateIdentity, err error) {
	exact, pattern := id.Identity, ""
	if prefix, ok := strings.CutSuffix(id.Identity, "*"); ok {
		// With any other ending, .../example* would also match .../example-evil.
		if !strings.Contains(prefix, "://") || strings.Count(prefix, "/") < 4 || !strings.ContainsAny(prefix[len(prefix)-1:], "/@") {
			return who, fmt.Errorf("the identity %q is too wide: a * may only end a URL, after a / or an @ in its path", id.Identity)
		}
		exact, pattern = "", "^"+regexp.QuoteMeta(prefix)
	}
	if repository := id.SourceRepository; repository != "" {
		if u, err := url.Parse(repository); err != nil || u.Scheme == "" || u.Host == "" || strings.ContainsAny(repository, "* ") {
			return who, fmt.Errorf("the source repository %q must be a whole URL with no *, such as https://github.com/OWNER/NAME", repository)
		}
	}
	who, err = verify.NewShortCertificateIdentity(id.Issuer, "", exact, pattern)
	who.SourceRepositoryURI = id.SourceRepository
	return who, err
}

func (id Identity) name() string {
	if id.SourceRepository != "" {
		return fmt.Sprintf("%s (%s, for %s)", id.Identity, id.Issuer, id.SourceRepository)
	}
	return fmt.Sprintf("%s (%s)", id.Identity, id.Issuer)
}

// signedBy names the holder of a verified certificate. It uses the certificate's identity, since the
// configured one may be a pattern.
func (k *keyless) signedBy(cert *certificate.Summary) string {
	id := k.Identity
	id.Identity = cert.SubjectAlternativeName
	return id.name()
}

// explain says why a signature did not verify for this signer.
func (k *keyless) explain(e verify.SignedEntity, cert *x509.Certificate, failure error) error {
	// These claims are not verified. They are used only to word the refusal.
	claims, err := certificate.SummarizeCertificate(cert)
	if err != nil {
		return fmt.Errorf("a malformed certificate: %w", err)
	}
	err = k.certificate.Verify(claims)
	if _, ok := errors.AsType[*certificate.ErrCompareExtensions](err); ok {
		return fmt.Errorf("a keyless signature for the source repository %s", cmp.Or(claims.SourceRepositoryURI, "(none)"))
	}
	if err != nil {
		return fmt.Errorf("a keyless signature that fails verification: %w", err)
	}
	if lacks := missingAuthority(k.root, e, cert); lacks != "" {
		return &staleRootError{file: k.TrustedRoot, lacks: lacks}
	}
	return fmt.Errorf("a keyless signature that fails verification: %w", failure)
}
