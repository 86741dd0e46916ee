package kube

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/osupgrade/osupgrade/internal/fleet/handover"
)

// Direct reaches the API server as a pod does, but needs no pod to run: it
// dials the Service's endpoints itself, as kube-proxy would.
func Direct(given handover.Record, tokenFile string) *rest.Config {
	return &rest.Config{
		Host: "https://" + given.Service, BearerTokenFile: tokenFile, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(given.CA)},
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
		Dial: func(ctx context.Context, network, service string) (net.Conn, error) {
			addresses := slices.Clone(given.Endpoints)
			rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
			// Try the Service last. It still works if all its endpoints have changed.
			return dialFirst(ctx, network, append(addresses, service))
		},
	}
}

func dialFirst(ctx context.Context, network string, addresses []string) (net.Conn, error) {
	var failures []error
	for _, address := range addresses {
		conn, err := (&net.Dialer{Timeout: 4 * time.Second}).DialContext(ctx, network, address)
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

// FromHandover returns the host's client configuration, with the token that the DaemonSet's pod has left in dir.
func FromHandover(dir string) (*rest.Config, error) {
	given, err := handover.Read(dir)
	if err != nil {
		return nil, err
	}
	config := Direct(given, handover.TokenFile(dir))
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return explainRefusal{next, given.Namespace} })
	return config, nil
}

// explainRefusal adds a remedy to the server's bare "Unauthorized".
type explainRefusal struct {
	next      http.RoundTripper
	namespace string
}

func (e explainRefusal) WrappedRoundTripper() http.RoundTripper { return e.next }

func (e explainRefusal) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := e.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	_ = response.Body.Close() // it was not even read
	return nil, fmt.Errorf("the node's token has expired, or its Node was deleted: this node's pod of the DaemonSet %s/osupgrade has to run and renew it", e.namespace)
}
