package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"go.podman.io/image/v5/pkg/tlsclientconfig"
	"golang.org/x/net/http/httpproxy"
)

// minProgress is what a response must deliver in each period of patience. Less
// is a trickle that would never finish.
const minProgress = 16 << 10

var errStalled = errors.New("the connection stalled")

// network carries all requests on behalf of one registry: its own, and those to
// its token service and its storage.
type network struct {
	registry string
	insecure bool
	patience time.Duration

	mu    sync.Mutex
	hosts map[string]*http.Transport
}

// transport trusts the registry's certs.d for every host, as podman does, and
// each host's own besides.
func (n *network) transport(host string) (*http.Transport, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if t := n.hosts[host]; t != nil {
		return t, nil
	}
	conf := &tls.Config{InsecureSkipVerify: n.insecure}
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

// RoundTrip gives up on a peer that goes quiet, before the response or in it.
func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	t, err := n.transport(req.URL.Host)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(n.patience, func() { cancel(errStalled) })
	req = req.Clone(ctx)
	req.Header.Set("User-Agent", "osupgrade")
	// After a redirect this would tell the next host a signed URL.
	req.Header.Del("Referer")
	resp, err := t.RoundTrip(req)
	timer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = &watchedBody{body: resp.Body, cancel: cancel, timer: timer, patience: n.patience}
	return resp, nil
}

// watchedBody counts only the time spent in Read, so that a slow disk or a rate
// limit never looks like a slow peer.
type watchedBody struct {
	body     io.ReadCloser
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
	waited   time.Duration
	got      int
}

func (w *watchedBody) Read(p []byte) (int, error) {
	start := time.Now()
	w.timer.Reset(w.patience - w.waited)
	// A chunked body fills p before it returns, however long that takes.
	n, err := w.body.Read(p[:min(len(p), 8*minProgress)])
	w.timer.Stop()
	w.waited += time.Since(start)
	if w.got += n; w.got >= minProgress {
		w.waited, w.got = 0, 0
	}
	return n, err
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
