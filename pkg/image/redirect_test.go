package image_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

var expiryCodes = []int{400, 401, 403, 404, 410}

// atRequest runs f before it serves the nth request.
func atRequest(n int64, f func()) testimage.Fault {
	var seen atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if seen.Add(1) == n {
			f()
		}
		next.ServeHTTP(w, r)
	}
}

func wantRequests(t *testing.T, p *testimage.Proxy, containing string, want int) {
	t.Helper()
	if asked := p.Requests(containing); len(asked) != want {
		t.Errorf("want %d requests, got %d:\n%s", want, len(asked), strings.Join(asked, "\n"))
	}
}

func TestADownloadResumesAtTheStoreUntilItsURLExpires(t *testing.T) {
	wantNoSecret(t)
	s, l := testimage.UseSettings(t), newLink(t, 1<<20)
	for _, code := range expiryCodes {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			front, store := l.registry.Store(t)
			front.Set(both(new(tokenAuth).serve, store.Redirect))
			expire := atRequest(5, func() { store.Expire(code) })
			store.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Header.Get("Authorization")+r.Header.Get("Referer") != "" {
					t.Errorf("the store was sent %v", r.Header)
				}
				testimage.OnPath(l.layer, both(expire, both(store.Serve, testimage.Cut(100_000))))(w, r, next)
			})
			o := hasty
			o.AuthFile = s.Write(t, "file", authJSON(front.Host, login))
			if extra := l.pull(t, front.Host+"/os/node:1", o, image.ExtractOptions{}); extra != 0 {
				t.Errorf("fetched %d bytes more than the image has", extra)
			}
			wantRequests(t, front, l.layer, 2)
		})
	}
}

func TestRangesThatStartTogetherRenewTheURLOnce(t *testing.T) {
	t.Parallel()
	l := newLink(t, 12<<20)
	front, store := l.registry.Store(t)
	// The first two requests are for the layer's head, and for the stream.
	expire := atRequest(3, func() { store.Expire(403) })
	store.Set(testimage.OnPath(l.layer, both(expire, both(store.Serve, testimage.Slow(32<<10, 8*time.Millisecond)))))
	l.pull(t, front.Host+"/os/node:1", plain, image.ExtractOptions{})
	wantRequests(t, front, l.layer, 2)
	if ranges := store.Requests(l.layer); len(ranges) < 6 {
		t.Errorf("the store was asked only %q", ranges)
	}
}

func TestAURLThatServesOnceIsEnough(t *testing.T) {
	t.Parallel()
	l := newLink(t, 12<<20)
	front, store := l.registry.Proxy(t), l.registry.Proxy(t)
	var signed atomic.Int64
	var used sync.Map
	front.Set(testimage.OnPath(l.layer, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, fmt.Sprint("http://", store.Host, r.URL.Path, "?", signed.Add(1)), http.StatusFound)
	}))
	store.Set(both(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, again := used.LoadOrStore(r.URL.RawQuery, true); again {
			next = http.NotFoundHandler()
		}
		next.ServeHTTP(w, r)
	}, testimage.Slow(32<<10, 8*time.Millisecond)))
	l.pull(t, front.Host+"/os/node:1", plain, image.ExtractOptions{})
}

func TestARedirectThatLeadsNowhereIsGivenUp(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	page := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprint(w, "<html>Please log in</html>")
	}
	for what, f := range map[string]testimage.Fault{"a login page": page, "an outage": testimage.Status(503), "no bytes": testimage.Cut(0)} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			front, first := l.registry.Store(t)
			_, second := l.registry.Store(t)
			img := open(t, front.Host+"/os/node:1", hasty)
			testenv.Check(t, img.Preflight(t.Context(), image.ExtractOptions{}))
			first.Set(f)
			front.Set(second.Redirect)
			dir, _, err := extract(t, img, image.ExtractOptions{})
			testenv.Check(t, err)
			wantFile(t, dir, "large", l.content)
			wantRequests(t, front, l.layer, 2)
		})
	}
}

func TestAStoreThatRefusesEveryURLIsNotQuoted(t *testing.T) {
	noSecret, l := wantNoSecret(t), newLink(t, 1<<20)
	for _, code := range append(expiryCodes, 503) {
		front, store := l.registry.Store(t)
		img := open(t, front.Host+"/os/node:1", image.Options{Insecure: true, Patience: 200 * time.Millisecond})
		testenv.Check(t, img.Preflight(t.Context(), image.ExtractOptions{}))
		store.Expire(code)
		front.Set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			http.Redirect(w, r, "http://"+store.Host+r.URL.Path+"?signature=secret-stale", http.StatusFound)
		})
		_, _, err := extract(t, img, image.ExtractOptions{})
		if kind, _ := fault.Of(err); err == nil || kind == fault.Refused || !strings.Contains(err.Error(), fmt.Sprint("HTTP ", code)) {
			t.Fatalf("for %d: %v", code, err)
		}
		noSecret(err)
	}
}

func TestAMirrorThatLacksABlobIsAskedOnceAndEndsNoRetry(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<20)
	_, mirror := l.through(t, testimage.Status(404))
	name, upstream := l.through(t, nil)
	useMirrors(t, s, upstream.Host, mirror.Host)
	l.pull(t, name, hasty, image.ExtractOptions{})
	wantRequests(t, mirror, l.layer, 1)

	// The registry cuts the stream, and is then busy for one request.
	busy := atRequest(2, func() { upstream.Set(testimage.Times(1, testimage.Status(503))) })
	upstream.Set(testimage.OnPath(l.layer, both(busy, testimage.Cut(500_000))))
	l.pull(t, name, hasty, image.ExtractOptions{})
}
