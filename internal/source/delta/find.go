package delta

import (
	"context"
	"errors"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// These bound what the referrers of an image can cost.
const (
	maxAsked        = 32
	maxManifestSize = 1 << 20
)

// Find lists the deltas that lead to image from an older image with one of the configs. If it fails, it still
// returns the deltas that it found.
func Find(ctx context.Context, source oci.Source, image digest.Digest, configs []digest.Digest) (found []Delta, _ error) {
	list, apiErr := source.Referrers(ctx, image)
	// Read the referrers tag too: the delta may have been pushed before the registry had the API.
	index, tagErr := oci.Fetch(ctx, source, oci.ReferrersTag(image))
	if tagErr == nil {
		list = append(list, index.Manifests...)
	} else if errors.Is(tagErr, oci.ErrNotFound) {
		tagErr = nil
	}
	failures := []error{apiErr, tagErr}
	var asked []digest.Digest
	for _, entry := range list {
		if !mayBeFrom(entry, configs) || slices.Contains(asked, entry.Digest) || len(asked) == maxAsked {
			continue
		}
		asked = append(asked, entry.Digest)
		doc, err := oci.Fetch(ctx, source, entry.Digest.String())
		if failures = append(failures, err); errors.Is(err, fault.Later) {
			break
		}
		if err != nil || len(doc.Raw) > maxManifestSize {
			continue
		}
		if d, ok := Of(doc); ok && doc.Subject.Digest == image && slices.Contains(configs, d.SourceConfig()) {
			found = append(found, d)
		}
	}
	return found, errors.Join(failures...)
}

// mayBeFrom saves requests by ruling out entries that cannot be a delta from one of the configs. It is
// lenient, since some registries omit the annotations, or list the config's media type as the artifact type.
func mayBeFrom(entry v1.Descriptor, configs []digest.Digest) bool {
	if from, ok := entry.Annotations[keySourceConfig]; ok && !slices.Contains(configs, digest.Digest(from)) {
		return false
	}
	return entry.Size <= maxManifestSize && slices.Contains([]string{artifactType, v1.MediaTypeEmptyJSON, ""}, entry.ArtifactType)
}
