package testsign

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/digitorus/timestamp"
	"github.com/go-openapi/runtime"
	"github.com/sigstore/rekor/pkg/generated/models"
	"github.com/sigstore/rekor/pkg/types"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"
	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Issuer vouches for every identity that Sigstore certifies.
const Issuer = "https://login.example"

// Sigstore is a certificate authority, a log and a timestamp authority on
// loopback, enough for the real cosign to sign keyless.
type Sigstore struct {
	// TrustedRoot has all three, and RootWithoutLog leaves out the log.
	TrustedRoot, RootWithoutLog string

	url                 string
	rootCert, fulcio    *x509.Certificate
	tsa                 *x509.Certificate
	fulcioKey, stampKey *ecdsa.PrivateKey
	log                 *ca.VirtualSigstore
}

// StartSigstore serves one until the test ends.
func StartSigstore(tb testing.TB) *Sigstore {
	tb.Helper()
	s := &Sigstore{}
	mux := http.NewServeMux()
	for path, handler := range map[string]func(http.ResponseWriter, *http.Request) error{
		"/api/v2/signingCert": s.serveCertificate, "/api/v1/log/entries": s.serveLog, "/api/v1/timestamp": s.serveTimestamp,
	} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			if err := handler(w, r); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
		})
	}
	server := httptest.NewServer(mux)
	tb.Cleanup(server.Close)
	s.url = server.URL

	rootCert, rootKey, err := ca.GenerateRootCa()
	testenv.Check(tb, err)
	s.rootCert = rootCert
	s.fulcio, s.fulcioKey, err = ca.GenerateFulcioIntermediate(rootCert, rootKey)
	testenv.Check(tb, err)
	stampCA, stampCAKey, err := ca.GenerateTSAIntermediate(rootCert, rootKey)
	testenv.Check(tb, err)
	s.stampKey = newECDSA(tb)
	s.tsa, err = ca.GenerateTSALeafCert(time.Now().Add(-time.Minute), s.stampKey, stampCA, stampCAKey)
	testenv.Check(tb, err)
	s.log, err = ca.NewVirtualSigstore()
	testenv.Check(tb, err)

	logs := s.log.RekorLogs()
	for id, log := range logs {
		log.BaseURL = s.url
		log.ID, err = hex.DecodeString(id)
		testenv.Check(tb, err)
	}
	s.TrustedRoot, s.RootWithoutLog = s.writeRoot(tb, stampCA, logs), s.writeRoot(tb, stampCA, nil)
	return s
}

func (s *Sigstore) writeRoot(tb testing.TB, stampCA *x509.Certificate, logs map[string]*root.TransparencyLog) string {
	since := time.Now().Add(-time.Hour)
	trusted, err := root.NewTrustedRoot(root.TrustedRootMediaType01,
		[]root.CertificateAuthority{&root.FulcioCertificateAuthority{
			Root: s.rootCert, Intermediates: []*x509.Certificate{s.fulcio}, ValidityPeriodStart: since, URI: s.url,
		}}, nil,
		[]root.TimestampingAuthority{&root.SigstoreTimestampingAuthority{
			Root: s.rootCert, Intermediates: []*x509.Certificate{stampCA}, Leaf: s.tsa, ValidityPeriodStart: since, URI: s.url,
		}}, logs)
	testenv.Check(tb, err)
	data, err := trusted.MarshalJSON()
	testenv.Check(tb, err)
	return writeTemp(tb, data)
}

func writeTemp(tb testing.TB, data []byte) string {
	path := filepath.Join(tb.TempDir(), "file")
	testenv.Check(tb, os.WriteFile(path, data, 0o600))
	return path
}

func (s *Sigstore) certify(identity signer, key crypto.PublicKey) ([]byte, error) {
	cert, err := leaf(identity, key, s.fulcio, s.fulcioKey)
	if err != nil {
		return nil, err
	}
	return cryptoutils.MarshalCertificateToPEM(cert)
}

func (s *Sigstore) serveCertificate(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		PublicKeyRequest struct{ PublicKey struct{ Content string } }
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	key, err := cryptoutils.UnmarshalPEMToPublicKey([]byte(request.PublicKeyRequest.PublicKey.Content))
	if err != nil {
		return err
	}
	cert, err := s.certify(signerOf(r.Header.Get("Authorization")), key)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, `{"signedCertificateEmbeddedSct":{"chain":{"certificates":[%q]}}}`, cert)
	return err
}

func (s *Sigstore) serveTimestamp(w http.ResponseWriter, r *http.Request) error {
	body, _ := io.ReadAll(r.Body)
	request, err := timestamp.ParseRequest(body)
	if err != nil {
		return err
	}
	stamp := timestamp.Timestamp{
		HashAlgorithm: request.HashAlgorithm, HashedMessage: request.HashedMessage, Nonce: request.Nonce,
		Time: time.Now(), Policy: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 2}, AddTSACertificate: request.Certificates,
	}
	reply, err := stamp.CreateResponseWithOpts(s.tsa, s.stampKey, crypto.SHA256)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/timestamp-reply")
	w.WriteHeader(http.StatusCreated)
	_, err = w.Write(reply)
	return err
}

func (s *Sigstore) serveLog(w http.ResponseWriter, r *http.Request) error {
	proposed, err := models.UnmarshalProposedEntry(r.Body, runtime.JSONConsumer())
	if err != nil {
		return err
	}
	entry, err := types.CreateVersionedEntry(proposed)
	if err != nil {
		return err
	}
	body, err := types.CanonicalizeEntry(r.Context(), entry)
	if err != nil {
		return err
	}
	payload := tlog.RekorPayload{Body: base64.StdEncoding.EncodeToString(body), IntegratedTime: time.Now().Unix()}
	if payload.LogID, err = s.log.RekorLogID(); err != nil {
		return err
	}
	promise, err := s.log.RekorSignPayload(payload)
	if err != nil {
		return err
	}
	proof, err := s.log.GetInclusionProof(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("ETag", *proof.RootHash)
	w.WriteHeader(http.StatusCreated)
	return json.NewEncoder(w).Encode(models.LogEntry{*proof.RootHash: {
		Body: payload.Body, IntegratedTime: &payload.IntegratedTime, LogID: &payload.LogID, LogIndex: &payload.LogIndex,
		Verification: &models.LogEntryAnonVerification{SignedEntryTimestamp: promise, InclusionProof: proof},
	}})
}
