package oci

import "go.podman.io/image/v5/docker/reference"

// WithoutPin turns repo:tag@digest into repo:tag, since podman's rules do not allow for both.
// The agent adds the digest to pin a tag. The tag's policy rule must still apply to such a name,
// and a signature for another tag must not.
func WithoutPin(name reference.Named) reference.Named {
	if tagged, ok := name.(reference.Tagged); ok {
		// This cannot fail on parts that were parsed already.
		name, _ = reference.WithTag(reference.TrimNamed(name), tagged.Tag())
	}
	return name
}
