package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/pkg/sysregistriesv2"
	"golang.org/x/sync/semaphore"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

const (
	dockerHub     = "docker.io"
	dockerHubHost = "registry-1.docker.io"
	pingPath      = "/v2/"
)

// endpoint is one place that may have the repository: a mirror, or the registry.
type endpoint struct {
	name reference.Named
	host string
	// namespace tells a proxy of many registries which one is meant.
	namespace string
	authFile  string
	// actions are the permissions to request in a token, such as "pull".
	actions string
	net     *network

	// handshake is held while the session is replaced. Unlike a mutex, waiting for it can be cancelled.
	handshake *semaphore.Weighted
	session   atomic.Pointer[session]
	// quietUntil delays every request after a Retry-After.
	quietUntil atomic.Pointer[time.Time]
	// The server takes only one range in a request, or none at all.
	oneRange, noRanges atomic.Bool
	// silent is set once a request for a blob has got no answer.
	silent atomic.Bool
	// admitted is set once a request has succeeded with these credentials.
	admitted atomic.Bool
}

// session is the scheme and the Authorization header that the endpoint takes.
type session struct {
	scheme        string
	authorization string
	anonymous     bool
	secrets       []string // never printed; longest first, since one may contain another
}

func newEndpoint(source sysregistriesv2.PullSource, o Options) *endpoint {
	host := reference.Domain(source.Reference)
	e := &endpoint{
		name: source.Reference, host: host, namespace: source.Endpoint.NamespaceProxy,
		authFile: o.AuthFile, actions: "pull", handshake: semaphore.NewWeighted(1),
		net: &network{registry: host, insecure: source.Endpoint.Insecure, patience: o.Patience, hosts: map[string]*http.Transport{}},
	}
	if host == dockerHub {
		e.host = dockerHubHost
	}
	return e
}

func (e *endpoint) root() string { return "/v2/" + reference.Path(e.name) + "/" }

// owns reports whether a URL is on the endpoint's own host and port. A redirect
// may spell out the default port, or leave it out.
func (e *endpoint) owns(u *url.URL) bool {
	return u.Host == e.host || u.Scheme == "https" && sameServer(u.Host, e.host)
}

// query is a request to an endpoint.
type query struct {
	method string
	path   string // from the root of the host, with any parameters
	header http.Header
	// redirected, if set, is where the registry has sent this request before.
	redirected *url.URL
}

// get is a query for a path below the repository.
func (e *endpoint) get(path string, header http.Header) query {
	return query{method: http.MethodGet, path: e.root() + path, header: header}
}

// request makes one attempt. It returns a response only for a status of 2xx.
func (e *endpoint) request(ctx context.Context, q query) (*http.Response, error) {
	if until := e.quietUntil.Load(); until != nil {
		if err := sleep(ctx, time.Until(*until)); err != nil {
			return nil, err
		}
	}
	resp, err := e.authorized(ctx, q)
	if err == nil && resp.StatusCode/100 != 2 {
		err = newStatusError(resp, e.session.Load().secrets...).after(q.redirected)
	}
	if err != nil {
		return nil, e.explain(ctx, err)
	}
	e.admitted.Store(true)
	return resp, nil
}

func (e *endpoint) authorized(ctx context.Context, q query) (*http.Response, error) {
	s, err := e.renew(ctx, nil, e.ping)
	if err != nil {
		return nil, err
	}
	resp, err := e.send(ctx, s, q)
	if err != nil || q.redirected != nil || !e.wantsLogin(resp) {
		return resp, err
	}
	discard(resp)
	if s, err = e.renew(ctx, s, func(ctx context.Context) (*session, error) { return e.login(ctx, s.scheme, resp) }); err != nil {
		return nil, err
	}
	return e.send(ctx, s, q)
}

func (e *endpoint) wantsLogin(resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized && e.owns(resp.Request.URL)
}

// renew replaces a stale session only once, even if many requests find it stale at the same time.
func (e *endpoint) renew(ctx context.Context, stale *session, begin func(context.Context) (*session, error)) (*session, error) {
	if s := e.session.Load(); s != stale {
		return s, nil
	}
	if err := e.handshake.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer e.handshake.Release(1)
	if s := e.session.Load(); s != stale {
		return s, nil
	}
	s, err := begin(ctx)
	if err == nil {
		e.session.Store(s)
	}
	return s, err
}

// ping finds the scheme, and logs in if the registry asks for that.
func (e *endpoint) ping(ctx context.Context) (*session, error) {
	s := &session{scheme: "https", anonymous: true}
	q := query{method: http.MethodGet, path: pingPath}
	resp, err := e.send(ctx, s, q)
	if err != nil && e.net.insecure && !isTLSAlert(err) && !errors.Is(err, fault.Usage) {
		s.scheme = "http"
		resp, err = e.send(ctx, s, q)
	}
	if err != nil {
		return nil, err
	}
	if isTransient(resp.StatusCode) {
		return nil, newStatusError(resp)
	}
	discard(resp)
	if e.wantsLogin(resp) {
		return e.login(ctx, s.scheme, resp)
	}
	return s, nil
}

func (e *endpoint) send(ctx context.Context, s *session, q query) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, q.method, s.scheme+"://"+e.host+q.path, nil)
	if err != nil {
		return nil, err
	}
	if q.redirected != nil {
		req.URL, req.Host = q.redirected, ""
	} else if e.namespace != "" && q.path != pingPath {
		parameters := req.URL.Query()
		parameters.Set("ns", e.namespace)
		req.URL.RawQuery = parameters.Encode()
	}
	maps.Copy(req.Header, q.header)
	// net/http would forward the Authorization header to subdomains and other ports, so add it for each hop.
	return follow(req, e.host, roundTripper(func(hop *http.Request) (*http.Response, error) {
		// A blob may come over plain HTTP, since its digest is checked. Only TLS protects what a
		// tag points at.
		if hop.URL.Scheme != "https" && !e.net.insecure && !strings.HasPrefix(q.path, e.root()+"blobs/") {
			return nil, fault.Failed.Errorf(reason.TLS, "that is plain HTTP: fix the registry's redirect, or use --tls-verify=false")
		}
		hop = e.authorize(hop, s)
		if q.path == pingPath {
			return e.net.RoundTrip(hop)
		}
		return e.net.roundTrip(hop, cacheWait*e.net.patience)
	}))
}

// authorize adds the session's login to a request for the endpoint itself.
func (e *endpoint) authorize(req *http.Request, s *session) *http.Request {
	if s.authorization != "" && e.owns(req.URL) && (req.URL.Scheme == s.scheme || req.URL.Scheme == "https") {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", s.authorization)
	}
	return req
}

// follow sends a request and follows redirects. Its errors name the host that failed, if that is not the one
// that was asked.
func follow(req *http.Request, asked string, t http.RoundTripper) (*http.Response, error) {
	resp, err := (&http.Client{Transport: t}).Do(req)
	return resp, withoutURL(err, asked)
}

// withoutURL leaves only the host in an error: the query of a redirect is often
// a credential.
func withoutURL(err error, asked string) error {
	failed, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	if strings.Contains(failed.Err.Error(), "Location header") {
		return errors.New("redirected to a malformed URL")
	}
	if u, err := url.Parse(failed.URL); err == nil && u.Host != asked {
		return fmt.Errorf("redirected to %s: %w", u.Host, failed.Err)
	}
	return failed.Err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// discard reads a short body to its end, which keeps the connection for reuse.
func discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 4<<10)
	_ = resp.Body.Close()
}
