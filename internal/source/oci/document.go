package oci

import (
	_ "crypto/sha256" // go-digest knows the algorithms that are linked in
	_ "crypto/sha512"
	"encoding/json"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"go.podman.io/image/v5/manifest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// maxBlobSize keeps the sum of all sizes far from overflow.
const maxBlobSize = 1 << 44

// Document is an OCI or Docker manifest or index. Parse has validated its descriptors, so a digest is safe to
// use in a URL or a path. The libraries' parsers are not used, since they limit no count and check no size.
type Document struct {
	MediaType    string            `json:"mediaType"`
	ArtifactType string            `json:"artifactType"`
	Config       *v1.Descriptor    `json:"config"`
	Layers       []v1.Descriptor   `json:"layers"`
	Manifests    []v1.Descriptor   `json:"manifests"`
	Subject      *v1.Descriptor    `json:"subject"`
	Annotations  map[string]string `json:"annotations"`

	Raw    []byte        `json:"-"`
	Digest digest.Digest `json:"-"`
}

// Parse reads a manifest or an index.
func Parse(raw []byte) (*Document, error) {
	if err := checkShape(raw); err != nil {
		return nil, err
	}
	d := &Document{Raw: raw, Digest: digest.FromBytes(raw)}
	if err := json.Unmarshal(raw, d); err != nil {
		return nil, malformed("the manifest is malformed: %w", err)
	}
	// Two programs could read such a document as two different images.
	if d.Manifests != nil && (d.Config != nil || d.Layers != nil) {
		return nil, malformed("the manifest is both an index and an image")
	}
	for _, desc := range slices.Concat(d.Blobs(), d.Manifests) {
		if err := desc.Digest.Validate(); err != nil {
			return nil, malformed("the manifest has digest %.100q: %w", desc.Digest, err)
		}
		if desc.Size < 0 || desc.Size > maxBlobSize {
			return nil, malformed("the manifest gives %s a size of %d bytes", desc.Digest, desc.Size)
		}
	}
	return d, nil
}

// checkShape enforces the limits on counts before the descriptors are decoded. In memory, an empty descriptor
// takes forty times its size in JSON.
func checkShape(raw []byte) error {
	var shape struct {
		SchemaVersion     int
		Layers, Manifests []struct{}
	}
	switch err := json.Unmarshal(raw, &shape); {
	case err != nil:
		return malformed("the manifest is malformed: %w", err)
	case shape.SchemaVersion == 1:
		return malformed("the manifest has Docker's schema 1, which does not describe its layers: copy the image with `skopeo copy --format oci`")
	case len(shape.Layers) > MaxLayers:
		return TooManyLayers(len(shape.Layers))
	case len(shape.Manifests) > MaxIndexEntries:
		return fault.Refused.Errorf(reason.Limit, "the index has %d entries, past the limit on index entries, %d", len(shape.Manifests), MaxIndexEntries)
	}
	return nil
}

// TooManyLayers is the error for an image past MaxLayers.
func TooManyLayers(n int) error {
	return fault.Refused.Errorf(reason.Limit, "the image has %d layers, past the limit on layer count, %d: squash some", n, MaxLayers)
}

func malformed(format string, args ...any) error {
	return fault.Refused.Errorf(reason.BadManifest, format, args...)
}

// IsIndex tells an index from a manifest.
func (d *Document) IsIndex() bool { return d.Manifests != nil }

// IsImage tells a container image from an artifact.
func (d *Document) IsImage() bool {
	return d.Config != nil &&
		(d.Config.MediaType == v1.MediaTypeImageConfig || d.Config.MediaType == manifest.DockerV2Schema2ConfigMediaType)
}

// Blobs lists the config and the layers.
func (d *Document) Blobs() []v1.Descriptor {
	if d.Config == nil {
		return d.Layers
	}
	return append([]v1.Descriptor{*d.Config}, d.Layers...)
}

// Descriptor describes the document itself.
func (d *Document) Descriptor() v1.Descriptor {
	desc := v1.Descriptor{MediaType: d.MediaType, Digest: d.Digest, Size: int64(len(d.Raw))}
	switch {
	case desc.MediaType != "":
	case d.IsIndex():
		desc.MediaType = v1.MediaTypeImageIndex
	default:
		desc.MediaType = v1.MediaTypeImageManifest
	}
	return desc
}

// Config is what we use of an image's configuration.
type Config struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Variant      string `json:"variant"`
	Config       struct {
		Labels map[string]string
	} `json:"config"`
	RootFS struct {
		DiffIDs []digest.Digest `json:"diff_ids"`
	} `json:"rootfs"`
}

// ParseConfig reads the config of an image with so many layers.
func ParseConfig(raw []byte, layers int) (*Config, error) {
	var c Config
	if err := json.Unmarshal(raw, &c); err != nil {
		return nil, malformed("the image's config is malformed: %w", err)
	}
	if len(c.RootFS.DiffIDs) != layers {
		return nil, malformed("the image has %d layers and its config has diff ids for %d", layers, len(c.RootFS.DiffIDs))
	}
	for _, id := range c.RootFS.DiffIDs {
		if err := id.Validate(); err != nil {
			return nil, malformed("the image's config has diff id %.100q: %w", id, err)
		}
	}
	return &c, nil
}
