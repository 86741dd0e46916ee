package registry

import (
	"slices"

	"github.com/sirupsen/logrus"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/pkg/sysregistriesv2"
	"go.podman.io/storage/pkg/configfile"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/podmanconf"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/oci"
)

// pullSources applies registries.conf: the mirrors, and then the registry itself.
func pullSources(name reference.Named) ([]sysregistriesv2.PullSource, error) {
	if err := podmanconf.Check(configfile.File{Name: "registries", Extension: "conf", EnvironmentName: "CONTAINERS_REGISTRIES_CONF"}); err != nil {
		return nil, badSettings(err)
	}
	// The library caches the file for ever, and the agent runs for months.
	if _, err := sysregistriesv2.TryUpdatingCache(nil); err != nil {
		return nil, badSettings(err)
	}
	reg, err := sysregistriesv2.FindRegistry(nil, name.Name())
	if err != nil {
		return nil, badSettings(err)
	}
	all := []sysregistriesv2.PullSource{{Reference: name}}
	if reg != nil {
		if all, err = mirrorsOf(reg, name); err != nil {
			return nil, badSettings(err)
		}
	}
	var sources []sysregistriesv2.PullSource
	for _, s := range all {
		// A mirror may have a table of its own.
		own, err := sysregistriesv2.FindRegistry(nil, s.Reference.Name())
		if err != nil {
			return nil, badSettings(err)
		}
		if own == nil || !own.Blocked {
			sources = append(sources, s)
		}
	}
	if len(sources) == 0 {
		return nil, fault.Refused.Errorf(reason.RegistryBlocked, "registries.conf blocks %s", name.Name())
	}
	return sources, nil
}

func badSettings(err error) error { return fault.Usage.Wrap(reason.RegistrySettings, err) }

// mirrorsOf is PullSourcesFromReference, for a name that may have both a tag and a digest. The agent adds the
// digest to pin a tag, and must still be able to use the tag-only mirror that resolved that tag. Such mirrors
// come after the others.
func mirrorsOf(reg *sysregistriesv2.Registry, name reference.Named) ([]sysregistriesv2.PullSource, error) {
	sources, err := reg.PullSourcesFromReference(name)
	_, tagged := name.(reference.Tagged)
	if _, pinned := name.(reference.Digested); err != nil || !tagged || !pinned {
		return sources, err
	}
	byTag, err := reg.PullSourcesFromReference(oci.WithoutPin(name))
	tagOnly := slices.DeleteFunc(byTag, func(s sysregistriesv2.PullSource) bool {
		return s.Endpoint.PullFromMirror != sysregistriesv2.MirrorByTagOnly
	})
	return slices.Insert(sources, len(sources)-1, tagOnly...), err
}

// warnOfShortName warns if podman would pull a name without a registry from somewhere other than Docker Hub.
// For us, as for skopeo, it always means Docker Hub: a registries.conf in a new image must not change what the
// node tracks, or which name must be signed.
func warnOfShortName(short string, name reference.Named) {
	elsewhere := ""
	if alias, _, err := sysregistriesv2.ResolveShortNameAlias(nil, short); err == nil && alias != nil {
		elsewhere = alias.Name()
	} else if search, err := sysregistriesv2.UnqualifiedSearchRegistries(nil); err == nil && len(search) > 0 && search[0] != dockerHub {
		elsewhere = search[0] + "/" + short
	}
	if elsewhere != "" && elsewhere != name.Name() {
		logrus.Warnf("%s is taken as %s, although registries.conf has podman try %s: give the name in full", short, name.Name(), elsewhere)
	}
}
