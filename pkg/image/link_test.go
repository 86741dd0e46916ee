package image_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// link is an image with one large layer, in a real registry.
type link struct {
	registry *testimage.Registry
	content  string
	layer    string // the large one's digest
}

func newLink(t *testing.T, size int) link {
	l := link{registry: testimage.StartRegistry(t), content: testimage.Noise(7, size)}
	release := testimage.OS("1").With(testimage.File{Path: "large", Data: l.content})
	l.registry.Push(t, "os/node:1", release)
	l.layer = layerDigest(t, release, 2)
	return l
}

// through names the image behind a proxy that does this to the large layer.
func (l link) through(t *testing.T, f testimage.Fault) (string, *testimage.Proxy) {
	proxy := l.registry.Proxy(t)
	if f != nil {
		proxy.Set(testimage.OnPath(l.layer, f))
	}
	return proxy.Host + "/os/node:1", proxy
}

// pull wants the right tree, and returns how much more than the image it fetched.
func (l link) pull(t *testing.T, name string, o image.Options, eo image.ExtractOptions) int64 {
	t.Helper()
	img := open(t, name, o)
	dir, stats, err := extract(t, img, eo)
	testenv.Check(t, err)
	wantFile(t, dir, "large", l.content)
	return stats.Fetched - img.Info().Size
}

func TestABadLinkCostsNoByteTwice(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	for what, f := range map[string]testimage.Fault{
		"no fault":          nil,
		"cut again & again": testimage.Cut(50_000),
		"silence":           testimage.Times(2, testimage.Stall(300_000)),
		"a trickle":         testimage.Times(1, testimage.Slow(1, 20*time.Millisecond)),
		"server errors":     both(testimage.Times(2, testimage.Status(503)), testimage.Times(2, testimage.Status(500))),
		"a bare 429":        testimage.Times(2, testimage.Status(429)),
		"a captive portal": testimage.Times(1, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			fmt.Fprint(w, "<html>Please log in</html>")
		}),
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			name, _ := l.through(t, f)
			if extra := l.pull(t, name, hasty, image.ExtractOptions{}); extra != 0 {
				t.Errorf("fetched %d bytes more than the image has", extra)
			}
		})
	}
}

func TestAServerWithoutRangesIsReadFromTheStart(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	refuse := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Range") != "" {
			w.WriteHeader(http.StatusNotImplemented)
		} else {
			next.ServeHTTP(w, r)
		}
	}
	for _, f := range []testimage.Fault{testimage.IgnoreRange, refuse} {
		name, _ := l.through(t, both(f, testimage.Times(3, testimage.Cut(500_000))))
		l.pull(t, name, hasty, image.ExtractOptions{})
	}
}

func TestALinkThatStaysBadMeansLater(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	impatient := image.Options{Insecure: true, Patience: 400 * time.Millisecond}
	for what, c := range map[string]struct {
		fault        testimage.Fault
		reason, says string
	}{
		"server errors": {testimage.Status(502), "registry-unavailable", "502"},
		"429":           {testimage.Status(429), "rate-limited", "429"},
		"a long wait":   {testimage.Status(429, "Retry-After", "3600"), "rate-limited", "1h0m0s"},
		"a trickle":     {testimage.Slow(1, 20*time.Millisecond), "registry-unavailable", "stalled"},
		"half for ever": {both(testimage.IgnoreRange, testimage.Cut(500_000)), "registry-unavailable", "at byte 500000"},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			name, proxy := l.through(t, c.fault)
			_, _, err := extract(t, open(t, name, impatient), image.ExtractOptions{})
			wantError(t, err, fault.Later, c.reason, c.says)
			if asked := len(proxy.Requests(l.layer)); asked > 12 {
				t.Errorf("asked %d times", asked)
			}
		})
	}
	wantError(t, tryOpen(t, testimage.DeadHost(t)+"/os/node:1", hasty), fault.Later, "registry-unavailable", "5 attempts")
}

func TestRetryAfterIsObeyed(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<10)
	// The server's clock is decades from ours.
	asDate := testimage.Status(429, "Date", "Thu, 01 Jan 1998 00:00:00 GMT", "Retry-After", "Thu, 01 Jan 1998 00:00:01 GMT")
	for _, f := range []testimage.Fault{testimage.Status(429, "Retry-After", "1"), asDate} {
		name, proxy := l.through(t, nil)
		proxy.Set(testimage.OnPath("/manifests/", testimage.Times(1, f)))
		start := time.Now()
		open(t, name, hasty)
		if took := time.Since(start); took < time.Second {
			t.Errorf("asked again after %s", took)
		}
	}
}

func TestTheRateLimitCoversAllLayers(t *testing.T) {
	t.Parallel()
	r := testimage.StartRegistry(t)
	release := testimage.OS("1")
	for n := range uint64(4) {
		release = release.With(testimage.File{Path: fmt.Sprint(n), Data: testimage.Noise(n, 256<<10)})
	}
	img := open(t, r.Push(t, "os/node:1", release), image.Options{Insecure: true, LimitRate: 1 << 20})
	start := time.Now()
	_, _, err := extract(t, img, image.ExtractOptions{})
	testenv.Check(t, err)
	// The first tenth of a second is the burst.
	if took := time.Since(start); took < 880*time.Millisecond {
		t.Errorf("1 MiB at 1 MiB/s took %s", took)
	}
}

func TestCancellingEndsEveryWait(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	for what, c := range map[string]struct {
		fault testimage.Fault
		rate  int64
	}{
		"silence":    {testimage.Stall(300_000), 0},
		"told to":    {testimage.Status(429, "Retry-After", "100"), 0},
		"rate limit": {nil, 2000},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			name, _ := l.through(t, c.fault)
			img := open(t, name, image.Options{Insecure: true, LimitRate: c.rate, Patience: time.Hour})
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(300*time.Millisecond, cancel)
			start := time.Now()
			_, err := img.Inspect(ctx, image.ExtractOptions{})
			if kind, _ := fault.Of(err); !errors.Is(err, context.Canceled) || kind == fault.Refused || time.Since(start) > 50*time.Second {
				t.Fatalf("after %s: %v", time.Since(start), err)
			}
		})
	}
}

func TestSlowConnectionsAreUsedSideBySide(t *testing.T) {
	t.Parallel()
	l := newLink(t, 12<<20)
	var now, most atomic.Int64
	slow := both(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		n := now.Add(1)
		defer now.Add(-1)
		most.Store(max(most.Load(), n))
		next.ServeHTTP(w, r)
	}, testimage.Slow(32<<10, 8*time.Millisecond))
	name, proxy := l.through(t, slow)
	if extra := l.pull(t, name, plain, image.ExtractOptions{}); extra != 0 || most.Load() < 4 {
		t.Errorf("fetched %d bytes too many, over %d connections:\n%s", extra, most.Load(), strings.Join(proxy.Requests(l.layer), "\n"))
	}
}
