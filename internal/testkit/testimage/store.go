package testimage

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

// Store is a storage service behind a registry. It serves a blob only at a URL
// that the registry has signed, and one range at a time, as S3 does.
type Store struct {
	*Proxy
	generation atomic.Int64
	refusal    atomic.Int64
}

// Store starts one, and returns a proxy that sends every request for a blob there.
func (r *Registry) Store(tb testing.TB) (front *Proxy, store *Store) {
	front, store = r.Proxy(tb), &Store{Proxy: r.Proxy(tb)}
	front.Set(store.Redirect)
	store.Set(store.Serve)
	return front, store
}

func (s *Store) signature() string { return fmt.Sprint("signature=secret-", s.generation.Load()) }

// Expire makes the store answer the URLs that were signed so far with a status.
func (s *Store) Expire(code int) {
	s.refusal.Store(int64(code))
	s.generation.Add(1)
}

// Redirect is what the registry does.
func (s *Store) Redirect(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if strings.Contains(r.URL.Path, "/blobs/") {
		http.Redirect(w, r, "http://"+s.Host+r.URL.Path+"?"+s.signature(), http.StatusTemporaryRedirect)
	} else {
		next.ServeHTTP(w, r)
	}
}

// Serve is what the store does. Its refusals quote the URL.
func (s *Store) Serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.URL.RawQuery != s.signature() {
		w.WriteHeader(int(s.refusal.Load()))
		fmt.Fprintf(w, `{"errors":[{"code":"DENIED","message":"%s has expired"}]}`, r.URL)
		return
	}
	if strings.Contains(r.Header.Get("Range"), ",") {
		r.Header.Del("Range")
	}
	next.ServeHTTP(w, r)
}
