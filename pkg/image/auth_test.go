package image_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

const password = "hunter2-very-secret"

var login = base64.StdEncoding.EncodeToString([]byte("node:" + password))

func authJSON(key, auth string) string { return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, key, auth) }

// basicAuth quotes what it was sent when it refuses, as careless servers do.
func basicAuth(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.Header.Get("Authorization") == "Basic "+login {
		next.ServeHTTP(w, r)
		return
	}
	_, sent, _ := r.BasicAuth()
	w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
	w.WriteHeader(http.StatusUnauthorized)
	fmt.Fprintf(w, `{"errors":[{"code":"UNAUTHORIZED","message":"bad login %s %s"}]}`, sent, r.Header.Get("Authorization"))
}

// tokenAuth accepts only the token that it issued last.
type tokenAuth struct{ issued, valid atomic.Int64 }

func (a *tokenAuth) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	issue := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		a.valid.Store(a.issued.Add(1))
		fmt.Fprintf(w, `{"token":"secret-%d"}`, a.valid.Load())
	})
	switch {
	case r.URL.Path == "/token" && r.PostFormValue("refresh_token") == password:
		issue(w, r)
	case r.URL.Path == "/token":
		basicAuth(w, r, issue)
	case r.Header.Get("Authorization") == fmt.Sprintf("Bearer secret-%d", a.valid.Load()):
		next.ServeHTTP(w, r)
	default:
		testimage.Status(401, "WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)(w, r, next)
	}
}

// wantNoSecret watches the log at its most talkative, and returns a check for errors.
func wantNoSecret(t *testing.T) func(error) {
	var log bytes.Buffer
	logrus.SetOutput(&log)
	logrus.SetLevel(logrus.TraceLevel)
	check := func(s string) {
		if strings.Contains(s, "secret-") || strings.Contains(s, "hunter2") || strings.Contains(s, login[:20]) {
			t.Errorf("a secret shows in:\n%s", s)
		}
	}
	t.Cleanup(func() {
		logrus.SetOutput(io.Discard)
		logrus.SetLevel(logrus.InfoLevel)
		check(log.String())
	})
	return func(err error) { check(err.Error()) }
}

func TestCredentialsComeFromWherePodmanHasThem(t *testing.T) {
	l := newLink(t, 1<<10)
	name, proxy := l.through(t, nil)
	auth := authJSON(proxy.Host, login)
	helper := func(t *testing.T, s testimage.Settings) {
		path := s.Write(t, "bin/docker-credential-test", "#!/bin/sh\necho '{\"Username\":\"node\",\"Secret\":\""+password+"\"}'\n")
		t.Setenv("PATH", filepath.Dir(path)+":"+os.Getenv("PATH"))
	}
	for what, arrange := range map[string]func(*testing.T, testimage.Settings) (authFile string){
		"--authfile":   func(t *testing.T, s testimage.Settings) string { return s.Write(t, "file", auth) },
		"podman login": func(t *testing.T, s testimage.Settings) string { s.Write(t, "containers/auth.json", auth); return "" },
		"docker login": func(t *testing.T, s testimage.Settings) string { s.Write(t, ".docker/config.json", auth); return "" },
		"a namespace": func(t *testing.T, s testimage.Settings) string {
			s.Containers(t, "auth.json", authJSON(proxy.Host+"/os", login))
			return ""
		},
		"the variable": func(t *testing.T, s testimage.Settings) string {
			t.Setenv("REGISTRY_AUTH_FILE", s.Write(t, "file", auth))
			return ""
		},
		"a pull secret": func(t *testing.T, s testimage.Settings) string {
			secret := fmt.Sprintf(`{"auths":{%q:{"username":"node","password":%q}}}`, proxy.Host, password)
			return filepath.Dir(s.Write(t, "secret/.dockerconfigjson", secret))
		},
		"an old pull secret": func(t *testing.T, s testimage.Settings) string {
			return filepath.Dir(s.Write(t, "secret/.dockercfg", fmt.Sprintf(`{%q:{"auth":%q}}`, proxy.Host, login)))
		},
		"credHelpers": func(t *testing.T, s testimage.Settings) string {
			helper(t, s)
			return s.Write(t, "file", fmt.Sprintf(`{"credHelpers":{%q:"test"}}`, proxy.Host))
		},
		"credsStore": func(t *testing.T, s testimage.Settings) string {
			helper(t, s)
			s.Write(t, ".docker/config.json", `{"credsStore":"test"}`)
			return ""
		},
		"credential-helpers": func(t *testing.T, s testimage.Settings) string {
			helper(t, s)
			s.Containers(t, "registries.conf", `credential-helpers = ["test"]`)
			return ""
		},
		"a unit with no HOME": func(t *testing.T, s testimage.Settings) string {
			for _, variable := range []string{"HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"} {
				testenv.Check(t, os.Unsetenv(variable))
			}
			return s.Write(t, "file", auth)
		},
	} {
		t.Run(what, func(t *testing.T) {
			wantNoSecret(t)
			o := image.Options{Insecure: true, AuthFile: arrange(t, testimage.UseSettings(t))}
			for _, guard := range []testimage.Fault{basicAuth, new(tokenAuth).serve} {
				proxy.Set(guard)
				wantVersion(t, name, o, "1")
			}
		})
	}
	t.Run("an identity token", func(t *testing.T) {
		wantNoSecret(t)
		proxy.Set(new(tokenAuth).serve)
		file := testimage.UseSettings(t).Write(t, "file", fmt.Sprintf(`{"auths":{%q:{"auth":"bm9kZTo=","identitytoken":%q}}}`, proxy.Host, password))
		wantVersion(t, name, image.Options{Insecure: true, AuthFile: file}, "1")
	})
}

func TestATokenServiceWithoutOAuthGetsThePassword(t *testing.T) {
	name, proxy := newLink(t, 1<<10).through(t, nil)
	proxy.Set(both(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPost {
			next = http.NotFoundHandler()
		}
		next.ServeHTTP(w, r)
	}, new(tokenAuth).serve))
	file := testimage.UseSettings(t).Write(t, "file", fmt.Sprintf(`{"auths":{%q:{"auth":%q,"identitytoken":"unused"}}}`, proxy.Host, login))
	wantVersion(t, name, image.Options{Insecure: true, AuthFile: file}, "1")
	if len(proxy.Requests("POST /token")) == 0 {
		t.Error("OAuth was never tried")
	}
}

func TestBadCredentialsNameTheSourceAndNeverTheSecret(t *testing.T) {
	s, noSecret := testimage.UseSettings(t), wantNoSecret(t)
	name, proxy := newLink(t, 1<<10).through(t, nil)
	wrong := s.Write(t, "wrong", authJSON(proxy.Host, base64.StdEncoding.EncodeToString([]byte("node:"+password+"!"))))
	for _, guard := range []testimage.Fault{basicAuth, new(tokenAuth).serve} {
		proxy.Set(guard)
		for _, c := range []struct {
			file   string
			kind   fault.Kind
			reason string
		}{
			{"", fault.Failed, "unauthorized"},
			{wrong, fault.Failed, "unauthorized"},
			{s.Home + "/missing.json", fault.Usage, "credentials"},
			{s.Write(t, "cut", authJSON(proxy.Host, login)[:60]), fault.Usage, "credentials"},
			{s.Write(t, "plain", authJSON(proxy.Host, "node:"+password)), fault.Usage, "credentials"},
			{s.Write(t, "helper", fmt.Sprintf(`{"credHelpers":{%q:"absent"}}`, proxy.Host)), fault.Usage, "credentials"},
		} {
			err := tryOpen(t, name, image.Options{Insecure: true, AuthFile: c.file})
			wantError(t, err, c.kind, c.reason, cmp.Or(c.file, "found no credentials"))
			noSecret(err)
		}
	}
}

func TestAnExpiredTokenIsRefreshedOnceForAll(t *testing.T) {
	s, r, auth := testimage.UseSettings(t), testimage.StartRegistry(t), new(tokenAuth)
	release := testimage.OS("1")
	for n := range uint64(6) {
		release = release.With(testimage.File{Path: fmt.Sprint(n), Data: testimage.Noise(n, 300<<10)})
	}
	r.Push(t, "os/node:1", release)
	proxy := r.Proxy(t)
	proxy.Set(auth.serve)
	img := open(t, proxy.Host+"/os/node:1", image.Options{Insecure: true, AuthFile: s.Write(t, "file", authJSON(proxy.Host, login))})

	// Two layers at least must hold the stale token at the same time.
	var refused atomic.Int64
	var several sync.WaitGroup
	several.Add(2)
	proxy.Set(both(testimage.OnPath("/blobs/", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if refused.Add(1) <= 2 {
			several.Done()
			several.Wait()
		}
		next.ServeHTTP(w, r)
	}), auth.serve))
	auth.valid.Store(0)
	testenv.Check(t, img.Preflight(t.Context(), image.ExtractOptions{}))
	auth.valid.Store(0)
	_, _, err := extract(t, img, image.ExtractOptions{})
	testenv.Check(t, err)
	if auth.issued.Load() != 3 {
		t.Errorf("two expiries took %d tokens in all", auth.issued.Load())
	}
}

func TestATokenThatIsStaleAtOnceMeansLater(t *testing.T) {
	s, l, auth := testimage.UseSettings(t), newLink(t, 1<<10), new(tokenAuth)
	name, proxy := l.through(t, nil)
	o := hasty
	o.AuthFile = s.Write(t, "file", authJSON(proxy.Host, login))
	expire := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	}
	proxy.Set(both(testimage.OnPath(l.layer, testimage.Times(5, expire)), auth.serve))
	l.pull(t, name, o, image.ExtractOptions{})

	proxy.Set(both(testimage.OnPath(l.layer, expire), auth.serve))
	_, err := inspect(t, name, o)
	wantError(t, err, fault.Later, "registry-unavailable", "fresh token")
}

func TestSecretsFollowNoRedirect(t *testing.T) {
	s, noSecret := testimage.UseSettings(t), wantNoSecret(t)
	l := newLink(t, 1<<20)
	name, front := l.through(t, nil)
	o := hasty
	o.AuthFile = s.Write(t, "file", authJSON(front.Host, login))
	redirect := func(path, host string) testimage.Fault {
		return testimage.OnPath(path, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			http.Redirect(w, r, "http://"+host+r.URL.Path+"?signature=secret-url", http.StatusTemporaryRedirect)
		})
	}
	// Storage is on the same address, where only the port tells it from the registry.
	storage := l.registry.Proxy(t)
	watch := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if body, _ := io.ReadAll(r.Body); r.Header.Get("Authorization") != "" || len(body) > 0 {
			t.Errorf("storage was sent %v %s", r.Header, body)
		}
		next.ServeHTTP(w, r)
	}
	for _, guard := range []testimage.Fault{basicAuth, new(tokenAuth).serve} {
		front.Set(both(guard, redirect("/blobs/", storage.Host)))
		storage.Set(both(watch, testimage.Times(1, testimage.Status(403))))
		l.pull(t, name, o, image.ExtractOptions{})
	}

	for _, host := range []string{testimage.DeadHost(t), "%zz"} {
		front.Set(both(basicAuth, redirect("/manifests/", host)))
		err := tryOpen(t, name, o)
		wantError(t, err, fault.Later, "registry-unavailable", "redirected to")
		noSecret(err)
	}

	front.Set(both(redirect("/token", storage.Host), new(tokenAuth).serve))
	o.AuthFile = s.Write(t, "file", fmt.Sprintf(`{"auths":{%q:{"auth":"bm9kZTo=","identitytoken":%q}}}`, front.Host, password))
	err := tryOpen(t, name, o)
	wantError(t, err, fault.Failed, "registry-error")
	noSecret(err)
}
