package imagefile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// A registry may be called "oci", but then a port follows.
var hostAndPort = regexp.MustCompile(`^oci:\d+/`)

// IsFile reports whether an image's name starts with one of the Transports.
func IsFile(image string) bool {
	transport, _, _ := strings.Cut(image, ":")
	return slices.Contains(Transports, transport) && !hostAndPort.MatchString(image)
}

// RepositoryOf gives the full name of an image's repository. It is "" for a file, and for what is no name.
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
