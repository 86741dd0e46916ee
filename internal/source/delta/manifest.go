// Package delta reads, writes and finds the manifests of oci-delta, an artifact
// that rebuilds an image's layers from the files of an older image.
package delta

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/source/oci"
)

const artifactType = "application/vnd.io.github.containers.oci-delta.v1"

// The annotations of the manifest, and then those of its layers.
const (
	prefix          = "io.github.containers.delta."
	keyTarget       = prefix + "target"
	keySource       = prefix + "source"
	keySourceConfig = prefix + "source-config"
	keyReused       = prefix + "reused"
	keyReusedDiffID = prefix + "reused-diff-id"

	keyContent = prefix + "content"
	keyTo      = prefix + "to"
)

// The kinds of layer in the manifest. The last three are our own, and other programs ignore them. listed is an
// entry of a full archive's index, and listedContent a blob of such an entry. uncovered has the files of a
// reused layer that a higher layer replaces or deletes in the old image, but not in the new one.
const (
	imageManifest    = "image-manifest"
	imageConfig      = "image-config"
	imageLayer       = "image-layer"
	signature        = "cosign-signature"
	signatureContent = "cosign-signature-content"
	listed           = "osupgrade-listed"
	listedContent    = "osupgrade-listed-content"
	uncovered        = "osupgrade-uncovered"
)

// Builder makes a manifest.
type Builder struct {
	manifest              v1.Manifest
	reused, reusedDiffIDs []digest.Digest
}

// NewBuilder takes the platform manifests of the two images.
func NewBuilder(from, to *oci.Document) *Builder {
	config := v1.DescriptorEmptyJSON
	config.Data = nil
	b := &Builder{manifest: v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest,
		ArtifactType: artifactType, Config: config, Subject: new(to.Descriptor()),
		Annotations: map[string]string{keyTarget: to.Digest.String(), keySource: from.Digest.String(), keySourceConfig: from.Config.Digest.String()},
	}}
	b.add(to.Descriptor(), imageManifest, nil)
	b.add(*to.Config, imageConfig, nil)
	return b
}

func (b *Builder) add(desc v1.Descriptor, content string, annotations map[string]string) {
	layer := v1.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size, Annotations: map[string]string{keyContent: content}}
	maps.Copy(layer.Annotations, annotations)
	b.manifest.Layers = append(b.manifest.Layers, layer)
}

// Reuse notes a layer that the old image has too.
func (b *Builder) Reuse(layer, diffID digest.Digest) {
	b.reused, b.reusedDiffIDs = append(b.reused, layer), append(b.reusedDiffIDs, diffID)
}

// Rebuild adds the blob from which a layer is rebuilt: a patch, or the layer itself.
func (b *Builder) Rebuild(layer digest.Digest, from v1.Descriptor) {
	b.add(from, imageLayer, map[string]string{keyTo: layer.String()})
}

// Uncover adds the blob that supplies the files of a reused layer that the old image has replaced or deleted:
// a patch, or the layer itself.
func (b *Builder) Uncover(layer digest.Digest, from v1.Descriptor) {
	b.add(from, uncovered, map[string]string{keyTo: layer.String()})
}

// Embed adds what an archive of the image would list in its index, and the blobs that it needs.
func (b *Builder) Embed(entry v1.Descriptor, blobs []v1.Descriptor) {
	if entry.Annotations[v1.AnnotationRefName] == signatureTag(b.manifest.Subject.Digest) {
		b.add(entry, signature, nil)
		for _, blob := range blobs {
			b.add(blob, signatureContent, nil)
		}
		return
	}
	b.add(entry, listed, entry.Annotations)
	for _, blob := range blobs {
		b.add(blob, listedContent, nil)
	}
}

func signatureTag(image digest.Digest) string { return oci.ReferrersTag(image) + ".sig" }

// Manifest gives the result.
func (b *Builder) Manifest() (*oci.Document, error) {
	for key, list := range map[string][]digest.Digest{keyReused: b.reused, keyReusedDiffID: b.reusedDiffIDs} {
		if len(list) > 0 {
			value, _ := json.Marshal(list) // strings always marshal
			b.manifest.Annotations[key] = string(value)
		}
	}
	raw, err := json.Marshal(b.manifest)
	if err != nil {
		return nil, err
	}
	return oci.Parse(raw)
}

// Delta is a delta's manifest. It is not signed, so nothing in it is trusted.
type Delta struct{ doc *oci.Document }

// Of reports whether a manifest is a delta's.
func Of(doc *oci.Document) (Delta, bool) {
	return Delta{doc}, doc.ArtifactType == artifactType && doc.Subject != nil
}

// Source is the manifest digest of the old image, as the delta gives it.
func (d Delta) Source() string { return d.doc.Annotations[keySource] }

// SourceConfig is the digest of the old image's config.
func (d Delta) SourceConfig() digest.Digest { return digest.Digest(d.doc.Annotations[keySourceConfig]) }

// For gives the blob that rebuilds a layer, unless that is the layer itself.
func (d Delta) For(layer digest.Digest) (v1.Descriptor, bool) { return d.find(imageLayer, layer) }

// Uncovered returns the blob that Builder.Uncover added for a layer, unless that is the layer itself.
func (d Delta) Uncovered(layer digest.Digest) (v1.Descriptor, bool) { return d.find(uncovered, layer) }

func (d Delta) find(content string, layer digest.Digest) (v1.Descriptor, bool) {
	n := slices.IndexFunc(d.doc.Layers, func(l v1.Descriptor) bool {
		return l.Annotations[keyContent] == content && l.Annotations[keyTo] == layer.String() && l.Digest != layer
	})
	if n < 0 {
		return v1.Descriptor{}, false
	}
	return d.doc.Layers[n], true
}

// Entries gives the index that a whole archive of the image would have.
func (d Delta) Entries() (entries []v1.Descriptor) {
	var image []v1.Descriptor
	hasOurs := false
	for _, layer := range d.doc.Layers {
		switch layer.Annotations[keyContent] {
		case imageManifest:
			image = []v1.Descriptor{layer}
		case signature:
			layer.Annotations = map[string]string{v1.AnnotationRefName: signatureTag(d.doc.Subject.Digest)}
			entries = append(entries, layer)
		case listed:
			entries, hasOurs = append(entries, layer), true
		}
	}
	if hasOurs {
		return entries
	}
	return append(image, entries...)
}
