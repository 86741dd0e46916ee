package oci

import "go.podman.io/image/v5/docker/reference"

// WithoutPin makes repo:tag of repo:tag@digest, which podman's rules do not
// foresee. The agent pins what a tag points at, and that must neither take an
// image out from under its tag's rule, nor let another tag's signature serve.
func WithoutPin(name reference.Named) reference.Named {
	if tagged, ok := name.(reference.Tagged); ok {
		// This cannot fail on parts that were parsed already.
		name, _ = reference.WithTag(reference.TrimNamed(name), tagged.Tag())
	}
	return name
}
