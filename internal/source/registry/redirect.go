package registry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// urlTries is how many signed URLs a request tries before it accepts a refusal.
const urlTries = 3

// redirect remembers where an endpoint sends the requests for one blob, so that
// ranges go straight to the store. Registries limit requests, and stores do not.
// The URL is a credential: it is never printed or saved.
type redirect struct {
	endpoint *endpoint
	// asking is held during a request to the registry, so that ranges that start together share
	// that one request.
	asking *semaphore.Weighted
	last   atomic.Pointer[answer]
}

// answer is the registry's last answer. If no field is set, the registry has to be asked.
type answer struct {
	target *url.URL // where it redirected to
	direct bool     // it serves the blob itself
	outage error    // a failure that is worth another attempt
}

func newRedirect(e *endpoint) *redirect {
	r := &redirect{endpoint: e, asking: semaphore.NewWeighted(1)}
	r.forget()
	return r
}

func (r *redirect) forget() { r.last.Store(&answer{}) }

// request is endpoint.request for the blob. It uses a signed URL until that is refused, since stores state a
// URL's lifetime in many ways, and our clock may be wrong.
func (r *redirect) request(ctx context.Context, q query) (resp *http.Response, err error) {
	for try := 1; ; try++ {
		// The last try gets a URL that no other request has used, since some URLs work only once.
		kept := false
		if try < urlTries {
			resp, kept, err = r.requestShared(ctx, q)
		} else {
			resp, err = r.askRegistry(ctx, q)
		}
		refusal, _ := errors.AsType[*statusError](err)
		if try == urlTries || refusal == nil || !refusal.mayHaveExpired() {
			return resp, err
		}
		if !kept && refusal.code == http.StatusBadRequest && strings.Contains(q.header.Get("Range"), ",") {
			return nil, err // the URL is new, so the store refuses several ranges
		}
		r.drop(refusal.redirected)
	}
}

// drop forgets a URL, unless another request has replaced it already.
func (r *redirect) drop(target *url.URL) {
	if last := r.last.Load(); last.target == target {
		r.last.CompareAndSwap(last, &answer{})
	}
}

// requestShared uses the URL that is kept. If there is none it asks the registry,
// or waits for the request that does.
func (r *redirect) requestShared(ctx context.Context, q query) (resp *http.Response, kept bool, err error) {
	used := r.last.Load()
	if used.target == nil && !used.direct {
		if err := r.asking.Acquire(ctx, 1); err != nil {
			return nil, false, err
		}
		now := r.last.Load()
		if now == used || *now == (answer{}) {
			defer r.asking.Release(1)
			resp, err := r.askRegistry(ctx, q)
			return resp, false, err
		}
		r.asking.Release(1)
		if used = now; used.outage != nil {
			return nil, false, used.outage
		}
	}
	if used.direct {
		resp, err := r.askRegistry(ctx, q)
		return resp, false, err
	}
	q.redirected = used.target
	resp, err = r.endpoint.request(ctx, q)
	if err == nil && isWebPage(resp) {
		// Some stores send an expired URL on to a login page.
		r.drop(used.target)
	}
	return resp, true, err
}

func (r *redirect) askRegistry(ctx context.Context, q query) (*http.Response, error) {
	resp, err := r.endpoint.request(ctx, q)
	said := &answer{}
	switch s, _ := errors.AsType[*statusError](err); {
	case err == nil && isWebPage(resp): // a captive portal redirects too
	case err == nil:
		said.target = redirectTarget(resp)
		said.direct = said.target == nil
	case s != nil && s.redirected != nil:
		said.target = s.redirected
	case ctx.Err() == nil && !isClassified(err):
		said.outage = err
	}
	r.last.Store(said)
	return resp, err
}

// redirectTarget is the URL that gave the response, or nil if there was no redirect.
func redirectTarget(resp *http.Response) *url.URL {
	if resp.Request.Response == nil {
		return nil
	}
	return resp.Request.URL
}

// mayHaveExpired reports whether the status is one with which stores refuse an expired URL.
func (s *statusError) mayHaveExpired() bool {
	return s.redirected != nil && slices.Contains([]int{
		http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone,
	}, s.code)
}
