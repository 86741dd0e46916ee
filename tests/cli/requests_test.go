package cli_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// With -v this prints the figures in docs/security.md.
func TestAnUpgradeAsksTheRegistryNoMoreThanSkopeo(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "skopeo")
	// Every fourth of 400 files differs between releases.
	files := func(release uint64) []file {
		list := []file{shipped}
		for n := range uint64(400) {
			if n%4 == 0 {
				n += release * 1000
			}
			list = append(list, file{Path: fmt.Sprintf("usr/lib/%03d", n%1000), Data: testimage.Noise(n, 64<<10)})
		}
		return list
	}
	registry := testimage.StartRegistry(t)
	d := rig.Install(t, release(t, "1", files(1)...), api.AB)
	for n, format := range []string{"gzip", "zstd:chunked"} {
		version := fmt.Sprint(n + 2)
		testenv.Run(t, "skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", "--dest-compress-format", format, "--dest-force-compress-format",
			release(t, version, files(uint64(n+2))...), "docker://"+registry.Host+"/os:"+version)
		front, store := registry.Store(t)
		name := front.Host + "/os:" + version
		testenv.Run(t, "skopeo", "--insecure-policy", "copy", "--src-tls-verify=false", "docker://"+name, "dir:"+t.TempDir())
		skopeo, whole := len(front.Requests("/")), len(store.Requests("/"))

		store.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			store.Serve(w, r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				testimage.Slow(32<<10, 16*time.Millisecond)(w, r, next)
			}))
		})
		d.Advance(name, "--tls-verify=false")
		lookups := len(front.Requests("/referrers/")) + len(front.Requests("/manifests/sha256-"))
		ours, ranges := len(front.Requests("/"))-skopeo-lookups, len(store.Requests("/"))-whole
		t.Logf("%s: skopeo asks the registry %d times; an upgrade asks it %d times and %d for a delta, and the store %d times", format, skopeo, ours, lookups, ranges)
		if ours > skopeo || lookups > 2 || ranges <= whole {
			t.Errorf("want no more requests than skopeo's, two for a delta, and ranges from the store; the registry was asked %q", front.Requests("/")[skopeo:])
		}
	}
}
