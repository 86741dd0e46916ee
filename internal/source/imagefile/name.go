package imagefile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// hostAndPort matches a name such as oci:5000/os, which is a registry called "oci" and not a layout.
var hostAndPort = regexp.MustCompile(`^oci:\d+/`)

// IsFile reports whether an image's name starts with one of the Transports.
func IsFile(image string) bool {
	transport, _, _ := strings.Cut(image, ":")
	return slices.Contains(Transports, transport) && !hostAndPort.MatchString(image)
}

// RepositoryOf returns the full name of an image's repository, or "" for a file or an invalid name.
func RepositoryOf(image string) string {
	image = strings.TrimPrefix(image, "docker://")
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil || IsFile(image) {
		return ""
	}
	return named.Name()
}

// RegistryOf gives the host and port in RepositoryOf.
func RegistryOf(image string) string {
	registry, _, _ := strings.Cut(RepositoryOf(image), "/")
	return registry
}
