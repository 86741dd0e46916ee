package registry

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
)

// route is what the ranges of one blob have learned about where it is.
type route struct {
	server    atomic.Pointer[endpoint] // the last that served it
	redirects map[*endpoint]*redirect
}

func (r *Repository) route(d digest.Digest) *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.routes[d] == nil {
		r.routes[d] = &route{redirects: map[*endpoint]*redirect{}}
		for _, e := range r.endpoints {
			r.routes[d].redirects[e] = newRedirect(e)
		}
	}
	return r.routes[d]
}

// order puts the endpoint that last served the blob first, so that a mirror which lacks the blob is not asked
// again for each range. An endpoint that has not answered comes last, or each blob would wait minutes for it.
func (r *route) order(endpoints []*endpoint) []*endpoint {
	var answering, silent []*endpoint
	for _, e := range toFront(endpoints, r.server.Load()) {
		if e.silent.Load() {
			silent = append(silent, e)
		} else {
			answering = append(answering, e)
		}
	}
	return append(answering, silent...)
}

func (e *endpoint) noteSilence(err error) {
	if errors.Is(err, errNoAnswer) {
		e.silent.Store(true)
	}
}

func (r *route) forgetRedirects() {
	for _, kept := range r.redirects {
		kept.forget()
	}
}

func toFront(endpoints []*endpoint, e *endpoint) []*endpoint {
	i := slices.Index(endpoints, e)
	if i <= 0 {
		return endpoints
	}
	return slices.Concat([]*endpoint{e}, endpoints[:i], endpoints[i+1:])
}
