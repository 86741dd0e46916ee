package registry

import (
	"net/url"
	"slices"
	"strings"

	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/pkg/sysregistriesv2"
)

// markInsecure applies Options.Insecure to the registry that the name stands for.
// A mirror on another host keeps what registries.conf says of it.
func markInsecure(name reference.Named, sources []sysregistriesv2.PullSource) error {
	hosts := []string{reference.Domain(name)}
	table, err := sysregistriesv2.FindRegistry(nil, name.Name())
	if err != nil {
		return badSettings(err)
	}
	if table != nil {
		location, _, _ := strings.Cut(table.Location, "/")
		hosts = append(hosts, location)
	}
	for i, s := range sources {
		sources[i].Endpoint.Insecure = s.Endpoint.Insecure || slices.Contains(hosts, reference.Domain(s.Reference))
	}
	return nil
}

// takesAnyCertificate reports whether to skip the certificate check for host. That is so for an insecure
// registry's own host. A redirect's target or a signature store needs its own insecure entry in
// registries.conf.
func (n *network) takesAnyCertificate(host string) (bool, error) {
	if !n.insecure {
		return false, nil
	}
	if sameServer(host, n.registry) || host == n.ownTokenService || n.registry == dockerHub && host == dockerHubHost {
		return true, nil
	}
	table, err := sysregistriesv2.FindRegistry(nil, host+"/")
	return table != nil && table.Insecure, badSettings(err)
}

// noteTokenService extends the registry's TLS exception to a token service on another port of the same host.
func (n *network) noteTokenService(realm *url.URL) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if registry := (url.URL{Host: n.registry}); registry.Hostname() == realm.Hostname() {
		n.ownTokenService = realm.Host
	}
}

// sameServer compares two HTTPS hosts, which may spell out the default port.
func sameServer(a, b string) bool {
	return strings.EqualFold(strings.TrimSuffix(a, httpsPort), strings.TrimSuffix(b, httpsPort))
}
