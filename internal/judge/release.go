package judge

import (
	"cmp"
	"io/fs"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/reason"
)

var releaseFiles = []string{"etc/os-release", "usr/lib/os-release"}

func (r *Report) readRelease(t tree) {
	file := t.file(releaseFiles...)
	if file == "" {
		r.add(reason.NoOSRelease, "no os-release in /etc or /usr/lib")
		return
	}
	vars := t.variables(file)
	r.Name = cmp.Or(vars["PRETTY_NAME"], vars["NAME"], "Linux")
	r.ID = cmp.Or(vars["ID"], "linux")
	r.Version = ownVersion(vars)
}

func ownVersion(release map[string]string) string {
	return cmp.Or(release["IMAGE_VERSION"], release["IMAGE_TAG"])
}

// VersionSource says where an image's version came from.
type VersionSource int

const (
	// FromOSRelease is IMAGE_VERSION or IMAGE_TAG.
	FromOSRelease VersionSource = iota
	// FromLabel is the OCI version label.
	FromLabel
	// FromBase is a label that only repeats or extends the distribution's VERSION_ID. A build
	// inherits that from its base image.
	FromBase
)

// SourceOf returns where the tree's version came from. The version must not have come from the tag.
func SourceOf(version string, fsys fs.FS) VersionSource {
	t := newTree(fsys, new(Heads))
	vars := t.variables(t.file(releaseFiles...))
	rest, extends := strings.CutPrefix(version, vars["VERSION_ID"])
	switch {
	case len(vars) == 0 || ownVersion(vars) != "":
		return FromOSRelease
	case extends && vars["VERSION_ID"] != "" && (rest == "" || strings.ContainsAny(rest[:1], ".-")):
		return FromBase
	}
	return FromLabel
}
