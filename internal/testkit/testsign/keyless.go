package testsign

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Sign signs an image as an email address or a URL. The time is proved by the log, or
// else by a timestamp.
func (s *Sigstore) Sign(tb testing.TB, name, identity string, format Format, logged bool) {
	tb.Helper()
	s.sign(tb, name, signer{Email: identity}, format, logged)
}

// SignFor signs as a CI workflow that runs for a repository, with the log.
func (s *Sigstore) SignFor(tb testing.TB, name, workflow, repository string, format Format) {
	tb.Helper()
	s.sign(tb, name, signer{Email: workflow, Repository: repository}, format, true)
}

// signer is the claims of an identity token. Email may be a URL too.
type signer struct{ Email, Repository string }

func (s *Sigstore) sign(tb testing.TB, name string, identity signer, format Format, logged bool) {
	tb.Helper()
	if format == Legacy {
		s.signLegacy(tb, name, identity, logged)
		return
	}
	service := func(path string) string {
		return fmt.Sprintf(`[{"url":%q,"majorApiVersion":1,"validFor":{"start":"2020-01-01T00:00:00Z"},"operator":"test"}]`, s.url+path)
	}
	witness, trusted := `"tsaConfig":{"selector":"ANY"},"tsaUrls":`+service("/api/v1/timestamp"), s.RootWithoutLog
	if logged {
		witness, trusted = `"rekorTlogConfig":{"selector":"ANY"},"rekorTlogUrls":`+service(""), s.TrustedRoot
	}
	config := fmt.Appendf(nil, `{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json","caUrls":%s,"oidcUrls":%[1]s,%s}`, service(""), witness)
	Cosign(tb, "sign", "-y", "--allow-http-registry", "--signing-config", writeTemp(tb, config), "--trusted-root", trusted,
		"--oidc-disable-ambient-providers", "--identity-token", writeTemp(tb, []byte(token(identity))), name)
}

// signLegacy gets the certificate beforehand. What cosign stores is the same.
func (s *Sigstore) signLegacy(tb testing.TB, name string, identity signer, logged bool) {
	tb.Helper()
	private := newECDSA(tb)
	pem, err := cryptoutils.MarshalPrivateKeyToPEM(private)
	testenv.Check(tb, err)
	cert, err := s.certify(identity, private.Public())
	testenv.Check(tb, err)
	chain, err := cryptoutils.MarshalCertificatesToPEM([]*x509.Certificate{s.fulcio, s.rootCert})
	testenv.Check(tb, err)
	flags := []string{"--timestamp-server-url", s.url + "/api/v1/timestamp"}
	if logged {
		flags = []string{"--tlog-upload=true", "--rekor-url", s.url}
	}
	ImportKey(tb, pem).Sign(tb, name, Legacy, append(flags, "--certificate", writeTemp(tb, cert), "--certificate-chain", writeTemp(tb, chain))...)
}

func newECDSA(tb testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Check(tb, err)
	return key
}

// token is an identity token that nobody signed, which this authority takes.
func token(identity signer) string {
	part := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	claims := fmt.Sprintf(`{"iss":%q,"sub":%q,"email":%[2]q,"email_verified":true,"repository":%q}`, Issuer, identity.Email, identity.Repository)
	return part(`{"alg":"ES256"}`) + "." + part(claims) + "." + part("none")
}

func signerOf(token string) signer {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	data, _ := base64.RawURLEncoding.DecodeString(encoded)
	var claims signer
	_ = json.Unmarshal(data, &claims)
	return claims
}

func leaf(identity signer, key crypto.PublicKey, parent *x509.Certificate, parentKey crypto.Signer) (*x509.Certificate, error) {
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().Add(10 * time.Minute),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte(Issuer)}},
	}
	if u, err := url.Parse(identity.Email); err == nil && u.IsAbs() {
		template.URIs = []*url.URL{u}
	} else {
		template.EmailAddresses = []string{identity.Email}
	}
	if identity.Repository != "" {
		value, err := asn1.MarshalWithParams(identity.Repository, "utf8")
		if err != nil {
			return nil, err
		}
		template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{Id: certificate.OIDSourceRepositoryURI, Value: value})
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, parentKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
