package trust

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

const (
	legacyType = "application/vnd.dev.cosign.simplesigning.v1+json"
	bundleType = "application/vnd.dev.sigstore.bundle"
	// simpleType carries the files of a signature store in an exported archive.
	simpleType = "application/vnd.osupgrade.lookaside-signature.v1"

	// The limits for one manifest.
	maxReferrers     = 256
	maxSignatures    = 128
	maxSignatureSize = 256 << 10
	// The limit for one place, in bytes. A real signature has a few kilobytes.
	maxFindings = 8 << 20
)

// signature is not verified yet.
type signature struct {
	v1.Descriptor
	data []byte
}

func (s signature) isBundle() bool { return strings.HasPrefix(s.MediaType, bundleType) }

func isSignature(layer v1.Descriptor) bool {
	return layer.MediaType == legacyType || layer.MediaType == simpleType || strings.HasPrefix(layer.MediaType, bundleType)
}

// Attachment is a manifest of signatures, with its blobs.
type Attachment struct {
	Tag      string // "" for a referrer
	Manifest *oci.Document
	Blobs    map[digest.Digest][]byte
}

// place is somewhere that signatures are kept.
type place int

const (
	cosignTag place = iota
	referrers
	lookaside
)

// finder looks for signatures at one source, and caches the result for each place.
type finder struct {
	source oci.Source
	seen   map[search]*findings
	// fallback is set for a source that comes after the one that has the image. If it does not answer, it is
	// not asked again: it may be unreachable on purpose, as behind an air gap.
	fallback bool
	failure  error
}

type search struct {
	subject digest.Digest
	place   place
}

type findings struct {
	attachments []Attachment
	count       int
	bytes       int64
	unusable    []error // why something that was found is not a signature
	err         error   // why the place, or some of it, could not be read
}

// signatures returns the signatures in the places. It records errors in o and goes on, since another place may
// have a good signature.
func (f *finder) signatures(ctx context.Context, doc *oci.Document, o *outcome, places ...place) []signature {
	var all []signature
	for _, p := range places {
		found := f.look(ctx, doc, p)
		if f.fallback && errors.Is(found.err, fault.Failed) {
			// The source refuses this machine, so trying later would not help.
			o.unasked = cmp.Or(o.unasked, found.err)
		} else {
			o.fetchErr = cmp.Or(o.fetchErr, found.err)
		}
		for _, err := range found.unusable {
			o.reject(err)
		}
		for _, a := range found.attachments {
			for _, layer := range a.Manifest.Layers {
				if data, ok := a.Blobs[layer.Digest]; ok && isSignature(layer) {
					all = append(all, signature{layer, data})
				}
			}
		}
	}
	return all[:min(len(all), maxSignatures)]
}

func (f *finder) look(ctx context.Context, doc *oci.Document, p place) *findings {
	key := search{doc.Digest, p}
	if f.seen[key] != nil {
		return f.seen[key]
	}
	found := &findings{}
	var err error
	switch {
	case p == lookaside:
		err = f.readLookaside(ctx, doc, found)
	case f.failure != nil:
		err = f.failure
	case p == cosignTag:
		err = f.read(ctx, oci.ReferrersTag(doc.Digest)+".sig", found)
	case p == referrers:
		err = f.readReferrers(ctx, doc.Digest, found)
	}
	if f.fallback && p != lookaside && errors.Is(err, fault.Later) {
		f.failure = err
	}
	found.err = cmp.Or(err, found.err)
	f.seen[key] = found
	return found
}

// tolerate returns nil if err only means that something is absent or damaged, so that the search goes on.
func (found *findings) tolerate(err error) error {
	switch {
	case errors.Is(err, oci.ErrDamagedDownload):
		found.err = err // remember it, but the next signature may be good
	case errors.Is(err, fault.Refused):
		found.unusable = append(found.unusable, err)
	case !errors.Is(err, oci.ErrNotFound):
		return err
	}
	return nil
}

func (f *finder) readReferrers(ctx context.Context, subject digest.Digest, found *findings) error {
	list, err := f.source.Referrers(ctx, subject)
	if err != nil {
		return err
	}
	// Read the referrers tag too: the signature may have been pushed before the registry had the API.
	index, err := oci.Fetch(ctx, f.source, oci.ReferrersTag(subject))
	if err == nil {
		list = append(list, index.Manifests...)
	}
	tagErr := found.tolerate(err)
	var seen []digest.Digest
	// The index under the tag misstates artifact types, so each manifest is read.
	for _, entry := range list {
		if !slices.Contains(seen, entry.Digest) && len(seen) < maxReferrers && entry.Size <= maxSignatureSize {
			seen = append(seen, entry.Digest)
			if err := f.read(ctx, entry.Digest.String(), found); err != nil {
				return err
			}
		}
	}
	return tagErr
}

// read adds a manifest to the findings if it holds signatures.
func (f *finder) read(ctx context.Context, ref string, found *findings) error {
	doc, err := oci.Fetch(ctx, f.source, ref)
	if err != nil {
		return found.tolerate(err)
	}
	// The annotation only saves a download. The signed statement decides what a bundle is.
	if kind, ok := doc.Annotations["dev.sigstore.bundle.predicateType"]; ok && kind != signPredicate {
		found.unusable = append(found.unusable, errAttestation)
		return nil
	}
	a := Attachment{Manifest: doc, Blobs: map[digest.Digest][]byte{}}
	if !oci.IsDigest(ref) {
		a.Tag = ref
	} else if len(doc.Raw) > maxSignatureSize {
		return nil
	}
	for _, layer := range doc.Layers {
		if _, have := a.Blobs[layer.Digest]; have || !isSignature(layer) || found.count == maxSignatures || found.bytes > maxFindings {
			continue
		}
		found.count++
		found.bytes += min(layer.Size, maxSignatureSize)
		data, err := oci.ReadBlob(ctx, f.source, layer, "signature", maxSignatureSize)
		if err == nil {
			a.Blobs[layer.Digest] = data
		} else if err := found.tolerate(err); err != nil {
			return err
		}
	}
	if len(a.Blobs) > 0 {
		found.bytes += int64(len(doc.Raw))
		found.attachments = append(found.attachments, a)
	}
	return nil
}

// readLookaside wraps the files of a signature store in a referrer, which is
// how an archive holds them.
func (f *finder) readLookaside(ctx context.Context, doc *oci.Document, found *findings) error {
	store, ok := f.source.(interface {
		Lookaside(context.Context, digest.Digest) ([][]byte, error)
	})
	if !ok {
		return nil
	}
	files, err := store.Lookaside(ctx, doc.Digest)
	if err != nil || len(files) == 0 {
		return err
	}
	empty := v1.DescriptorEmptyJSON
	a := Attachment{Blobs: map[digest.Digest][]byte{empty.Digest: empty.Data}}
	m := v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest,
		ArtifactType: simpleType, Config: empty, Subject: new(doc.Descriptor()),
	}
	for _, data := range files {
		layer := v1.Descriptor{MediaType: simpleType, Digest: digest.FromBytes(data), Size: int64(len(data))}
		m.Layers, a.Blobs[layer.Digest] = append(m.Layers, layer), data
	}
	raw, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if a.Manifest, err = oci.Parse(raw); err == nil {
		found.attachments = append(found.attachments, a)
	}
	return err
}
