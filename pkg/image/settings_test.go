package image_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// loopbackOnly sends any request for another host to a dead proxy.
func loopbackOnly(t *testing.T) {
	dead := "http://" + testimage.DeadHost(t)
	t.Setenv("HTTPS_PROXY", dead)
	t.Setenv("HTTP_PROXY", dead)
}

// Each case is put to skopeo too, and both must take the image from the same place, or neither.
func TestRegistriesConfPicksTheSourceThatSkopeoPicks(t *testing.T) {
	testenv.Need(t, "skopeo")
	r, release := testimage.StartRegistry(t), testimage.OS("1")
	for _, repo := range []string{"os/node", "a/os/node", "b/os/node", "a/node", "b/node"} {
		r.Push(t, repo+":1", release)
	}
	host := r.Proxy(t)
	expand := strings.NewReplacer("HOST", host.Host, "; ", "\n", "TABLE", "[[registry]]", "MIRROR", "[[registry.mirror]]\ninsecure = true", "DIGEST", release.Digest(t)).Replace
	const own, mirrorA, mirrorB = `TABLE; location = "HOST"; insecure = true; `, `MIRROR; location = "HOST/a"; `, `MIRROR; location = "HOST/b"; `
	for what, c := range map[string]struct{ conf, dropIn, name, from string }{
		"mirrors in order":        {own + `MIRROR; location = "HOST/empty"; ` + mirrorB + mirrorA, "", "HOST/os/node:1", "b/os/node"},
		"a drop-in replaces":      {own + mirrorA, own + mirrorB, "HOST/os/node:1", "b/os/node"},
		"the longest prefix":      {own + mirrorA + `TABLE; location = "HOST/os"; ` + mirrorB, "", "HOST/os/node:1", "b/node"},
		"a prefix is whole words": {own + `TABLE; location = "HOST/o"; blocked = true`, "", "HOST/os/node:1", "os/node"},
		"another location":        {`TABLE; prefix = "os.invalid/os"; location = "HOST/a"; insecure = true`, "", "os.invalid/os/node:1", "a/node"},
		"a wildcard":              {`TABLE; prefix = "*.invalid"; blocked = true; ` + mirrorA, "", "deep.os.invalid/os/node:1", "a/os/node"},
		"blocked":                 {own + `blocked = true`, "", "HOST/os/node:1", ""},
		"a blocked mirror":        {own + mirrorA + `TABLE; location = "HOST/a"; blocked = true`, "", "HOST/os/node:1", "os/node"},
		"a mirror is not insecure by its registry": {own + `[[registry.mirror]]; location = "HOST/a"`, "", "HOST/os/node:1", "os/node"},
		"by digest only, for a tag":                {own + `mirror-by-digest-only = true; ` + mirrorA, "", "HOST/os/node:1", "os/node"},
		"by digest only, for a digest":             {own + `mirror-by-digest-only = true; ` + mirrorA, "", "HOST/os/node@DIGEST", "a/os/node"},
		"digest-only":                              {own + mirrorA + `pull-from-mirror = "digest-only"; ` + mirrorB, "", "HOST/os/node:1", "b/os/node"},
		"tag-only":                                 {own + mirrorA + `pull-from-mirror = "tag-only"; ` + mirrorB, "", "HOST/os/node@DIGEST", "b/os/node"},
	} {
		t.Run(what, func(t *testing.T) {
			s := testimage.UseSettings(t)
			loopbackOnly(t)
			t.Setenv("CONTAINERS_REGISTRIES_CONF", "") // which would turn the drop-ins off
			s.Containers(t, "registries.conf", expand(c.conf))
			s.Containers(t, "registries.conf.d/50-test.conf", expand(c.dropIn))
			for who, pull := range map[string]func() error{
				"osupgrade": func() error { return tryOpen(t, expand(c.name), image.Options{}) },
				"skopeo":    exec.Command("skopeo", "inspect", "--no-tags", "docker://"+expand(c.name)).Run,
			} {
				before := len(host.Requests("/blobs/"))
				err, from := pull(), ""
				if asked := host.Requests("/blobs/")[before:]; len(asked) > 0 {
					from, _, _ = strings.Cut(strings.TrimPrefix(asked[0], "GET /v2/"), "/blobs/")
				}
				if from != c.from || (err == nil) != (c.from != "") {
					t.Errorf("%s took it from %q, want %q: %v", who, from, c.from, err)
				}
			}
		})
	}
}

func TestAPinnedTagKeepsItsTagOnlyMirror(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<10)
	upstream := testimage.DeadHost(t)
	s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\n[[registry.mirror]]\nlocation = %q\ninsecure = true\npull-from-mirror = 'tag-only'", upstream, l.registry.Host))
	resolved, err := image.Head(t.Context(), upstream+"/os/node:1", hasty)
	testenv.Check(t, err)
	pinned, err := image.Pin(upstream+"/os/node:1", resolved)
	testenv.Check(t, err)
	wantVersion(t, pinned, hasty, "1")
}

func TestAProxyOfManyRegistriesIsToldWhichIsMeant(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<20)
	upstream := testimage.DeadHost(t)
	front, store := l.registry.Store(t)
	// Its tokens must cover the name that it knows the repository by.
	const scope = "repository:registry.example/os/node:pull"
	front.Set(both(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		challenge := `Bearer realm="http://` + r.Host + `/token"`
		switch parameters := r.URL.Query(); {
		case r.URL.Path == "/token":
			fmt.Fprintf(w, `{"token":"%t"}`, slices.Contains(parameters["scope"], scope))
		case r.URL.Path == "/v2/":
			testimage.Status(401, "WWW-Authenticate", challenge)(w, r, next)
		case parameters.Get("ns") != "registry.example":
			t.Errorf("the proxy was asked for %s", r.URL)
			w.WriteHeader(http.StatusNotFound)
		case r.Header.Get("Authorization") != "Bearer true":
			testimage.Status(401, "WWW-Authenticate", challenge+`,error="insufficient_scope",scope="`+scope+`"`)(w, r, next)
		default:
			next.ServeHTTP(w, r)
		}
	}, store.Redirect))
	s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\nblocked = true\n[[registry.mirror]]\nlocation = %q\ninsecure = true\nnamespace-proxy = 'registry.example'", upstream, front.Host))
	l.pull(t, upstream+"/os/node:1", hasty, image.ExtractOptions{})
	export(t, upstream+"/os/node:1", hasty)
	_, err := image.Head(t.Context(), upstream+"/os/node:1", hasty)
	testenv.Check(t, err)
}

func TestAHostIsTheSameWithAndWithoutPort443(t *testing.T) {
	l, cert := newLink(t, 1<<10), newCertificate(t, yesterday())
	front := l.registry.ProxyTLS(t, cert.server())
	tunnel, _ := startTunnel(t, map[string]string{"registry.example:443": front.Host})
	for named, other := range map[string]string{"registry.example": "registry.example:443", "registry.example:443": "registry.example"} {
		s := testimage.UseSettings(t)
		t.Setenv("HTTPS_PROXY", "http://node:"+password+"@"+tunnel)
		s.Containers(t, "certs.d/"+other+"/ca.crt", cert.pem)
		front.Set(both(basicAuth, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Host == named && r.URL.Path != "/v2/" {
				next = http.RedirectHandler("https://"+other+r.URL.Path, http.StatusTemporaryRedirect)
			}
			next.ServeHTTP(w, r)
		}))
		wantVersion(t, named+"/os/node:1", image.Options{AuthFile: s.Write(t, "file", authJSON(named, login)), Patience: hasty.Patience}, "1")
	}
}

func TestAShortNameThatPodmanTakesElsewhereGetsAWarning(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<10)
	loopbackOnly(t)
	hub := fmt.Sprintf("[[registry]]\nprefix = 'docker.io'\nlocation = %q\n", l.registry.Host)
	t.Cleanup(func() { logrus.SetOutput(io.Discard) })
	for _, c := range []struct{ name, conf, warning string }{
		{"os/node:1", hub, ""},
		{"os/node:1", "unqualified-search-registries = ['docker.io', 'registry.example']\n" + hub, ""},
		{"os/node:1", "unqualified-search-registries = ['registry.example']\n" + hub, "registry.example/os/node"},
		{"os/node:1", hub + "[aliases]\n'os/node' = 'registry.example/team/node'", "registry.example/team/node"},
		{"docker.io/os/node:1", "unqualified-search-registries = ['registry.example']\n" + hub, ""},
	} {
		var log bytes.Buffer
		logrus.SetOutput(&log)
		s.Containers(t, "registries.conf", c.conf)
		if got := open(t, c.name, plain).Info().Repository; got != "docker.io/os/node" {
			t.Errorf("%s is taken as %s", c.name, got)
		}
		if !strings.Contains(log.String(), c.warning) || (log.Len() == 0) != (c.warning == "") {
			t.Errorf("for %s and\n%s\nthe log has %q", c.name, c.conf, log.String())
		}
	}
}
