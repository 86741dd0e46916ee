// Package channel picks the image to follow from an Elemental channel: a JSON
// list of releases, served at a URL or carried by an image.
package channel

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
)

// Running describes the system that the node has.
type Running struct{ Image, Version string }

type entry struct {
	Metadata struct{ Name string }
	Spec     struct {
		Version, Type, MinVersion string
		Metadata                  struct{ UpgradeImage string }
	}
}

func (e entry) image() string { return e.Spec.Metadata.UpgradeImage }

// repository returns the repository of an image in a registry, and "" for any other name, so that a channel
// cannot point a node at a local file.
func repository(image string) string {
	if transport, _, _ := strings.Cut(image, ":"); slices.Contains(imagefile.Transports, transport) {
		return ""
	}
	return imagefile.RepositoryOf(image)
}

// unfit says why the node cannot take the entry, or "".
func (e entry) unfit(c config.Channel, running Running) string {
	matches := func(pattern, s string) bool {
		ok, _ := path.Match(pattern, s)
		return ok || pattern == ""
	}
	switch kind := strings.ToLower(cmp.Or(e.Spec.Type, "container")); {
	case kind == "iso":
		return "of type iso, which is for installing"
	case kind != "container":
		return "of an unknown type"
	case repository(e.image()) == "":
		return "with no registry image in upgradeImage"
	case !matches(c.Name, e.Metadata.Name):
		return "outside channel.name"
	case !matches(c.Version, e.Spec.Version) && !matches(c.Version, strings.TrimPrefix(e.Spec.Version, "v")):
		return "outside channel.version"
	case version.Older(running.Version, e.Spec.MinVersion):
		return "with a minVersion above " + running.Version
	}
	return ""
}

// pick returns the image of the newest entry that the node can take. If two versions cannot be compared, the
// later entry counts as the newer.
func pick(list []byte, c config.Channel, running Running) (string, error) {
	var entries []entry
	if err := json.Unmarshal(bytes.TrimPrefix(list, []byte("\ufeff")), &entries); err != nil {
		return "", fault.Failed.Errorf(reason.BadChannel, "the channel is not a JSON list of releases: %w", err)
	}
	var fit []entry
	unfit := map[string]int{}
	for _, e := range entries {
		if why := e.unfit(c, running); why != "" {
			unfit[why]++
		} else {
			fit = append(fit, e)
		}
	}
	if len(fit) == 0 {
		return "", noRelease(unfit)
	}
	fit, err := oneFlavour(fit, running)
	if err != nil {
		return "", err
	}
	newest := fit[0]
	for _, e := range fit {
		if !version.Older(e.Spec.Version, newest.Spec.Version) {
			newest = e
		}
	}
	return newest.image(), nil
}

func noRelease(unfit map[string]int) error {
	var counts []string
	for why, n := range unfit {
		counts = append(counts, fmt.Sprintf("%d %s", n, why))
	}
	slices.Sort(counts)
	return fault.Refused.Errorf(reason.NoRelease, "the channel has no release for this node: %s", cmp.Or(strings.Join(counts, "; "), "it is empty"))
}

// oneFlavour keeps only the entries in the node's own repository, if the channel lists one version in several
// repositories, such as one for bare metal and one for KVM.
func oneFlavour(entries []entry, running Running) ([]entry, error) {
	seen := map[string]string{}
	for _, e := range entries {
		other, twice := seen[e.Spec.Version]
		if seen[e.Spec.Version] = e.image(); !twice || other == e.image() {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return repository(e.image()) != repository(running.Image) })
		if len(own) > 0 && len(own) < len(entries) {
			return oneFlavour(own, running)
		}
		return nil, fault.Usage.Errorf(reason.AmbiguousChannel, "the channel has both %s and %s as version %s: choose with channel.name", other, e.image(), e.Spec.Version)
	}
	return entries, nil
}
