package image_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func neverAnswer(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

// slowCache takes so long to fetch what it lacks, and starts anew if the client hangs up.
func slowCache(takes time.Duration, headerFirst bool) testimage.Fault {
	var cached sync.Map
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		fill := sync.OnceFunc(func() {
			if _, ok := cached.Load(r.URL.Path); !ok {
				select {
				case <-time.After(takes):
					cached.Store(r.URL.Path, true)
				case <-r.Context().Done():
				}
			}
		})
		if !headerFirst {
			fill()
		}
		next.ServeHTTP(testimage.Writing(w, func(b []byte) (int, error) {
			_ = http.NewResponseController(w).Flush()
			fill()
			return w.Write(b)
		}), r)
	}
}

// At the default patience, the first cache here would take 35 seconds and the others 80.
func TestAPullThroughCacheIsWaitedFor(t *testing.T) {
	t.Parallel()
	l, o := newLink(t, 1<<20), image.Options{Insecure: true, Patience: 300 * time.Millisecond}
	for what, f := range map[string]testimage.Fault{
		"everything":        slowCache(o.Patience*7/4, false),
		"a manifest":        testimage.OnPath("/manifests/", slowCache(4*o.Patience, false)),
		"a layer's header":  testimage.OnPath(l.layer, slowCache(4*o.Patience, false)),
		"a layer's content": testimage.OnPath(l.layer, slowCache(4*o.Patience, true)),
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			name, cache := l.through(t, nil)
			cache.Set(f)
			l.pull(t, name, o, image.ExtractOptions{})
		})
	}
}

func TestARegistryThatNeverAnswersMeansLater(t *testing.T) {
	t.Parallel()
	name, proxy := newLink(t, 1<<10).through(t, nil)
	proxy.Set(testimage.OnPath("/manifests/", neverAnswer))
	err := tryOpen(t, name, image.Options{Insecure: true, Patience: 100 * time.Millisecond})
	wantError(t, err, fault.Later, "registry-unavailable", "no answer in 1.5s")
	if asked := proxy.Requests("/manifests/"); len(asked) > 3 {
		t.Errorf("it waited for %q", asked)
	}
}

func TestAMirrorThatNeverAnswersIsWaitedForOnce(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<10)
	name, upstream := l.through(t, nil)
	mirror := l.registry.Proxy(t)
	useMirrors(t, s, upstream.Host, mirror.Host)
	mirror.Set(testimage.OnPath("/blobs/", neverAnswer))
	dir, _, err := extract(t, open(t, name, image.Options{Patience: 150 * time.Millisecond}), image.ExtractOptions{})
	testenv.Check(t, err)
	wantFile(t, dir, "large", l.content)
	if asked := mirror.Requests("/blobs/"); len(asked) > 1 {
		t.Errorf("it waited for %q", asked)
	}
}
