package image_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestAnExceptionToTLSCoversNoOtherHost(t *testing.T) {
	l, cert := newLink(t, 1<<10), newCertificate(t, yesterday())
	name, front := l.through(t, nil)
	// Nobody vouches for this server's certificate.
	stranger := l.registry.ProxyTLS(t, cert.server())
	wantUnasked := func(t *testing.T) {
		t.Helper()
		if asked := stranger.Requests(""); len(asked) > 0 {
			t.Fatalf("the other host was asked for %q", asked)
		}
	}
	toStranger := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, "https://"+stranger.Host+r.URL.Path, http.StatusFound)
	}

	t.Run("a mirror", func(t *testing.T) {
		testimage.UseSettings(t).Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\n[[registry.mirror]]\nlocation = %q\n", front.Host, stranger.Host))
		wantVersion(t, name, plain, "1")
		wantUnasked(t)
	})
	t.Run("a lookaside", func(t *testing.T) {
		s := testimage.UseSettings(t)
		s.Containers(t, "registries.d/os.yaml", fmt.Sprintf("default-docker: {lookaside: 'https://%s/signatures'}\n", stranger.Host))
		s.Containers(t, "policy.json", fmt.Sprintf(`{"default":[{"type":"sigstoreSigned","keyPath":%q}]}`, testsign.NewKey(t).Public))
		wantError(t, tryOpen(t, name, plain), fault.Failed, "signature-unavailable", "certificate")
		wantUnasked(t)
	})
	t.Run("a redirect, until that host is marked insecure too", func(t *testing.T) {
		s := testimage.UseSettings(t)
		for _, path := range []string{"/manifests/", "/blobs/"} {
			front.Set(testimage.OnPath(path, toStranger))
			wantError(t, tryOpen(t, name, plain), fault.Failed, "tls", stranger.Host)
			wantUnasked(t)
		}
		s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", stranger.Host))
		wantVersion(t, name, plain, "1")
	})
}

// tokenServiceElsewhere makes the proxy ask for tokens from a service at another loopback address.
// It counts the requests that reach the service.
func tokenServiceElsewhere(t *testing.T, front *testimage.Proxy, start func(*httptest.Server)) *atomic.Int64 {
	auth, asked := new(tokenAuth), new(atomic.Int64)
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	testenv.Check(t, err)
	service := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		auth.serve(w, r, nil)
	})}}
	start(service)
	t.Cleanup(service.Close)
	front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != fmt.Sprintf("Bearer secret-%d", auth.valid.Load()) {
			next = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				testimage.Status(401, "WWW-Authenticate", `Bearer realm="`+service.URL+`/token",service="test"`)(w, r, nil)
			})
		}
		next.ServeHTTP(w, r)
	})
	return asked
}

func TestATokenServiceAtAPrivateAddressServesPullsAndPushes(t *testing.T) {
	s, h := testimage.UseSettings(t), newHolder(t, testimage.StartRegistry(t))
	front := h.registry.Proxy(t)
	tokenServiceElsewhere(t, front, (*httptest.Server).Start)
	now := open(t, front.Host+"/os:2", image.Options{Insecure: true, AuthFile: s.Write(t, "file", authJSON(front.Host, login))})
	_, err := now.PublishDelta(t.Context(), open(t, h.old, plain), image.ExtractOptions{})
	if err != nil || !h.find(h.now, plain).HasDelta() {
		t.Fatalf("%v, after %q", err, front.Requests("PUT"))
	}
}

func TestATokenServiceOnAnotherHostNeedsACertificate(t *testing.T) {
	s := testimage.UseSettings(t)
	name, front := newLink(t, 1<<10).through(t, nil)
	var service *url.URL
	asked := tokenServiceElsewhere(t, front, func(server *httptest.Server) {
		server.StartTLS()
		service, _ = url.Parse(server.URL)
	})
	o := image.Options{Insecure: true, AuthFile: s.Write(t, "file", authJSON(front.Host, login))}
	wantError(t, tryOpen(t, name, o), fault.Failed, "tls", service.Host)
	if asked.Load() > 0 {
		t.Fatal("the login went to a host that has no valid certificate")
	}
	s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", service.Host))
	wantVersion(t, name, o, "1")
}

func TestALoginIsSentOnlyWithinItsNamespace(t *testing.T) {
	s, registry := testimage.UseSettings(t), testimage.StartRegistry(t)
	front := registry.Proxy(t)
	front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "" && !strings.HasPrefix(r.URL.Path, "/v2/team-a/") {
			t.Errorf("the login was sent for %s", r.URL.Path)
		}
		basicAuth(w, r, next)
	})
	registry.Push(t, "team-a/os:1", testimage.OS("1"))
	for _, entry := range []string{fmt.Sprintf(`"auth":%q`, login), fmt.Sprintf(`"username":"node","password":%q`, password)} {
		auths := fmt.Sprintf(`{"auths":{"%s/team-a":{%s},"%[1]s/team-c":{"username":"other","password":"wrong"}}}`, front.Host, entry)
		s.Write(t, ".docker/config.json", auths)
		for _, file := range []string{s.Write(t, "file", auths), ""} {
			o := image.Options{Insecure: true, AuthFile: file}
			wantVersion(t, front.Host+"/team-a/os:1", o, "1")
			for _, other := range []string{"/team-b/os:1", "/team-ab/os:1"} {
				wantError(t, tryOpen(t, front.Host+other, o), fault.Failed, "unauthorized", "found no credentials")
			}
		}
	}
}
