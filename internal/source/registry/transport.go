package registry

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"time"

	"go.podman.io/image/v5/pkg/tlsclientconfig"
	"golang.org/x/net/http/httpproxy"
)

// network carries all requests on behalf of one registry: its own, and those to
// its token service and its storage.
type network struct {
	registry string
	insecure bool
	patience time.Duration

	mu    sync.Mutex
	hosts map[string]*http.Transport
	// ownTokenService is the host and port of a token service on the registry's machine, or "".
	ownTokenService string
}

// transport returns the transport for a host. It trusts that host's certs.d, and also the
// registry's, as podman does.
func (n *network) transport(host string) (*http.Transport, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if t := n.hosts[host]; t != nil {
		return t, nil
	}
	unchecked, err := n.takesAnyCertificate(host)
	if err != nil {
		return nil, err
	}
	conf := &tls.Config{InsecureSkipVerify: unchecked}
	if host != n.registry {
		if err := addCertificates(conf, host); err != nil {
			return nil, err
		}
	}
	if err := addCertificates(conf, n.registry); err != nil {
		return nil, err
	}
	// This stays with HTTP/1.1, where each range has a connection of its own.
	t := tlsclientconfig.NewTransport()
	t.TLSClientConfig = conf
	t.DisableCompression = true
	t.MaxIdleConnsPerHost = 32
	t.MaxResponseHeaderBytes = 1 << 20
	// net/http would read the variables only once, and miss a reload.
	proxy := httpproxy.FromEnvironment().ProxyFunc()
	t.Proxy = func(r *http.Request) (*url.URL, error) { return proxy(r.URL) }
	n.hosts[host] = t
	return t, nil
}

func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, t := range n.hosts {
		t.CloseIdleConnections()
	}
}

// RoundTrip is for requests that a server can answer at once: the ping, a token, a signature file.
func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	return n.roundTrip(req, answerWait*n.patience)
}

// roundTrip gives up on a peer that goes quiet. Once connected, the peer has firstByte to send the header, and
// as long again to start the body.
func (n *network) roundTrip(req *http.Request, firstByte time.Duration) (*http.Response, error) {
	t, err := n.transport(req.URL.Host)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	w := &watchdog{host: req.URL.Host, cancel: cancel, patience: n.patience, firstByte: firstByte}
	w.expectProgress(n.patience)
	req = req.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { w.expectAnswer() }}))
	req.Header.Set("User-Agent", "osupgrade")
	// After a redirect this would tell the next host a signed URL.
	req.Header.Del("Referer")
	resp, err := t.RoundTrip(req)
	w.stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = &watchedBody{body: resp.Body, watchdog: w, started: resp.StatusCode/100 != 2}
	return resp, nil
}
