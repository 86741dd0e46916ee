package trust

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/signature/payload"
	"go.podman.io/image/v5/docker/reference"
)

const (
	signPredicate = "https://sigstore.dev/cosign/sign/v1"

	signatureAnnotation   = "dev.cosignproject.cosign/signature"
	certificateAnnotation = "dev.sigstore.cosign/certificate"
	logAnnotation         = "dev.sigstore.cosign/bundle"
	timestampAnnotation   = "dev.sigstore.cosign/rfc3161timestamp"
)

var errAttestation = errors.New("an attestation, which is not a signature")

// verify returns the name of the signer. With no name for the image, the
// repository that the older format signs is not compared.
func (s signature) verify(signers []signer, subject digest.Digest, name reference.Named) (string, error) {
	if s.isBundle() {
		return s.verifyBundle(signers, subject)
	}
	who, err := whoSigned(signers, s.asBundle, func() verify.ArtifactPolicyOption { return verify.WithArtifact(bytes.NewReader(s.data)) })
	if err != nil {
		return "", err
	}
	return who, checkClaim(s.data, who, subject, name)
}

func (s signature) verifyBundle(signers []signer, subject digest.Digest) (string, error) {
	var b bundle.Bundle
	if err := b.UnmarshalJSON(s.data); err != nil {
		return "", fmt.Errorf("a malformed bundle: %w", err)
	}
	// The statement is inside the signature, so what is read here is verified below.
	envelope, err := b.Envelope()
	if err != nil {
		return "", fmt.Errorf("a bundle that signs no statement: %w", err)
	}
	statement, err := envelope.Statement()
	if err != nil {
		return "", fmt.Errorf("a malformed bundle: %w", err)
	}
	if statement.GetPredicateType() != signPredicate {
		return "", errAttestation
	}
	if subjects := statement.GetSubject(); len(subjects) == 1 && subjects[0].GetDigest()[subject.Algorithm().String()] != subject.Encoded() {
		return "", errors.New("a signature of another image")
	}
	sum, err := hex.DecodeString(subject.Encoded())
	if err != nil {
		return "", err
	}
	return whoSigned(signers,
		func(bool) (verify.SignedEntity, error) { return &b, nil },
		func() verify.ArtifactPolicyOption {
			return verify.WithArtifactDigest(subject.Algorithm().String(), sum)
		})
}

// checkClaim reads the payload of the older format, once it is known to be signed.
func checkClaim(data []byte, who string, subject digest.Digest, name reference.Named) error {
	var claim payload.SimpleContainerImage
	if err := json.Unmarshal(data, &claim); err != nil || claim.Critical.Type != payload.CosignSignatureType {
		return fmt.Errorf("%s signed something that is not an image", who)
	}
	if claim.Critical.Image.DockerManifestDigest != subject.String() {
		return fmt.Errorf("%s signed another image, %s", who, claim.Critical.Image.DockerManifestDigest)
	}
	if name == nil {
		return nil
	}
	signed, err := reference.ParseNormalizedNamed(claim.Critical.Identity.DockerReference)
	if err != nil || signed.Name() != name.Name() {
		return fmt.Errorf("%s signed it as %s, not as %s (pull it by that name, through a mirror in registries.conf)", who, claim.Critical.Identity.DockerReference, name.Name())
	}
	return nil
}

// asBundle puts a signature of the older format in the form that sigstore-go
// verifies. A key needs none of what the annotations hold for keyless signers.
func (s signature) asBundle(keyless bool) (verify.SignedEntity, error) {
	raw, err := base64.StdEncoding.DecodeString(s.Annotations[signatureAnnotation])
	if err != nil {
		return nil, fmt.Errorf("a malformed signature: %w", err)
	}
	material := &protobundle.VerificationMaterial{
		Content: &protobundle.VerificationMaterial_PublicKey{PublicKey: &protocommon.PublicKeyIdentifier{}},
	}
	if cert, _ := pem.Decode([]byte(s.Annotations[certificateAnnotation])); keyless && cert != nil {
		material.Content = &protobundle.VerificationMaterial_X509CertificateChain{
			X509CertificateChain: &protocommon.X509CertificateChain{Certificates: []*protocommon.X509Certificate{{RawBytes: cert.Bytes}}},
		}
		if err := errors.Join(addLogEntry(material, s.Annotations[logAnnotation]), addTimestamp(material, s.Annotations[timestampAnnotation])); err != nil {
			return nil, fmt.Errorf("a malformed signature: %w", err)
		}
	}
	sum := sha256.Sum256(s.data)
	b, err := bundle.NewBundle(&protobundle.Bundle{
		MediaType: bundleType + "+json;version=0.1", VerificationMaterial: material,
		Content: &protobundle.Bundle_MessageSignature{MessageSignature: &protocommon.MessageSignature{
			MessageDigest: &protocommon.HashOutput{Algorithm: protocommon.HashAlgorithm_SHA2_256, Digest: sum[:]},
			Signature:     raw,
		}},
	})
	if err != nil {
		return nil, fmt.Errorf("a malformed signature: %w", err)
	}
	return b, nil
}

func addLogEntry(material *protobundle.VerificationMaterial, annotation string) error {
	if annotation == "" {
		return nil
	}
	var entry struct {
		SignedEntryTimestamp []byte
		Payload              struct {
			Body                     []byte
			IntegratedTime, LogIndex int64
			LogID                    string
		}
	}
	if err := json.Unmarshal([]byte(annotation), &entry); err != nil {
		return err
	}
	var body struct{ Kind, APIVersion string }
	id, err := hex.DecodeString(entry.Payload.LogID)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(entry.Payload.Body, &body); err != nil {
		return err
	}
	material.TlogEntries = []*protorekor.TransparencyLogEntry{{
		LogIndex: entry.Payload.LogIndex, LogId: &protocommon.LogId{KeyId: id},
		KindVersion:    &protorekor.KindVersion{Kind: body.Kind, Version: body.APIVersion},
		IntegratedTime: entry.Payload.IntegratedTime, CanonicalizedBody: entry.Payload.Body,
		InclusionPromise: &protorekor.InclusionPromise{SignedEntryTimestamp: entry.SignedEntryTimestamp},
	}}
	return nil
}

func addTimestamp(material *protobundle.VerificationMaterial, annotation string) error {
	if annotation == "" {
		return nil
	}
	var stamp struct{ SignedRFC3161Timestamp []byte }
	err := json.Unmarshal([]byte(annotation), &stamp)
	material.TimestampVerificationData = &protobundle.TimestampVerificationData{
		Rfc3161Timestamps: []*protocommon.RFC3161SignedTimestamp{{SignedTimestamp: stamp.SignedRFC3161Timestamp}},
	}
	return err
}
