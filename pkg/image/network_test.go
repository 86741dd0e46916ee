package image_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// certificate is its own CA.
type certificate struct {
	tls.Certificate
	pem, keyPEM string
}

func newCertificate(t *testing.T, from time.Time) certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Check(t, err)
	template := &x509.Certificate{
		NotBefore: from, NotAfter: from.AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"registry.example", "storage.example"},
	}
	template.Subject.CommonName = "test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testenv.Check(t, err)
	keyPEM, err := cryptoutils.MarshalPrivateKeyToPEM(key)
	testenv.Check(t, err)
	c := certificate{pem: string(cryptoutils.PEMEncode(cryptoutils.CertificatePEMType, der)), keyPEM: string(keyPEM)}
	c.Certificate, err = tls.X509KeyPair([]byte(c.pem), keyPEM)
	testenv.Check(t, err)
	return c
}

func (c certificate) server() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Certificate}}
}

func yesterday() time.Time { return time.Now().AddDate(0, 0, -1) }

func TestPrivateCAAndClientCertificate(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<10)
	server, client := newCertificate(t, yesterday()), newCertificate(t, yesterday())
	conf := server.server()
	conf.ClientAuth, conf.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	conf.ClientCAs.AddCert(client.Leaf)
	// In TLS 1.3 the refusal of a client races with its first request.
	conf.MaxVersion = tls.VersionTLS12
	host := l.registry.ProxyTLS(t, conf).Host
	name, strict := host+"/os/node:1", image.Options{}

	wantError(t, tryOpen(t, name, strict), fault.Failed, "tls", "certs.d/"+host+"/ca.crt")
	s.Containers(t, "certs.d/"+host+"/ca.crt", server.pem)
	wantError(t, tryOpen(t, name, strict), fault.Failed, "tls", "client.cert")
	s.Containers(t, "certs.d/"+host+"/client.cert", client.pem)
	wantError(t, tryOpen(t, name, strict), fault.Usage, "registry-settings", "client.key")
	s.Containers(t, "certs.d/"+host+"/client.key", client.keyPEM)
	wantVersion(t, name, strict, "1")

	wantVersion(t, l.registry.ProxyTLS(t, server.server()).Host+"/os/node:1", plain, "1")
}

func TestPlainHTTPNeedsConsentEvenOnLoopback(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<10)
	name := l.registry.Host + "/os/node:1"
	wantError(t, tryOpen(t, name, image.Options{}), fault.Failed, "tls", "--tls-verify=false")
	s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", l.registry.Host))
	wantVersion(t, name, image.Options{}, "1")
	s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\nblocked = true\n", l.registry.Host))
	wantError(t, tryOpen(t, name, plain), fault.Refused, "registry-blocked", "registries.conf")
	s.Containers(t, "registries.conf", "[[registry")
	wantError(t, tryOpen(t, name, plain), fault.Usage, "registry-settings", "registries.conf")
}

func TestOnlyBlobsMayBeRedirectedToPlainHTTP(t *testing.T) {
	s, l, cert := testimage.UseSettings(t), newLink(t, 1<<10), newCertificate(t, yesterday())
	front := l.registry.ProxyTLS(t, cert.server())
	s.Containers(t, "certs.d/"+front.Host+"/ca.crt", cert.pem)
	downgrade := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, "http://"+l.registry.Host+r.URL.Path, http.StatusFound)
	}
	front.Set(testimage.OnPath("/blobs/", downgrade))
	wantVersion(t, front.Host+"/os/node:1", image.Options{}, "1")
	front.Set(testimage.OnPath("/manifests/", downgrade))
	wantError(t, tryOpen(t, front.Host+"/os/node:1", image.Options{}), fault.Failed, "tls", "plain HTTP")
}

// To a clock that says 1970, a certificate is 56 years in the future.
func TestAWrongClockIsBlamed(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<10)
	for years, reason := range map[int]string{56: "clock", -5: "certificate-expired"} {
		cert := newCertificate(t, time.Now().AddDate(years, 0, 0))
		host := l.registry.ProxyTLS(t, cert.server()).Host
		s.Containers(t, "certs.d/"+host+"/ca.crt", cert.pem)
		wantError(t, tryOpen(t, host+"/os/node:1", image.Options{}), fault.Later, reason, "set the clock")
	}
}

// startTunnel is an HTTPS proxy with a login, which knows only the given hosts.
func startTunnel(t *testing.T, hosts map[string]string) (address string, tunnels *atomic.Int64) {
	tunnels = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+login || hosts[r.Host] == "" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		far, err := net.Dial("tcp", hosts[r.Host])
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		tunnels.Add(1)
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), tunnels
}

func TestProxyAndPrivateCAHoldAcrossRedirects(t *testing.T) {
	s, noSecret := testimage.UseSettings(t), wantNoSecret(t)
	l, cert := newLink(t, 1<<20), newCertificate(t, yesterday())
	front, storage := l.registry.ProxyTLS(t, cert.server()), l.registry.ProxyTLS(t, cert.server())
	front.Set(testimage.OnPath("/blobs/", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, "https://storage.example"+r.URL.Path, http.StatusTemporaryRedirect)
	}))
	tunnel, tunnels := startTunnel(t, map[string]string{"registry.example:443": front.Host, "storage.example:443": storage.Host})
	s.Containers(t, "certs.d/registry.example/ca.crt", cert.pem)

	t.Setenv("HTTPS_PROXY", "http://node:"+password+"@"+tunnel)
	l.pull(t, "registry.example/os/node:1", image.Options{}, image.ExtractOptions{})
	if tunnels.Load() < 2 || storage.Sent() < 1<<20 {
		t.Errorf("%d tunnels carried %d bytes from storage", tunnels.Load(), storage.Sent())
	}

	t.Setenv("HTTPS_PROXY", "http://node:"+password+"x@"+tunnel)
	err := tryOpen(t, "registry.example/os/node:1", image.Options{})
	wantError(t, err, fault.Failed, "proxy", "password")
	noSecret(err)
}

func useMirrors(t *testing.T, s testimage.Settings, upstream string, mirrors ...string) {
	conf := fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", upstream)
	for _, mirror := range mirrors {
		conf += fmt.Sprintf("[[registry.mirror]]\nlocation = %q\ninsecure = true\n", mirror)
	}
	s.Containers(t, "registries.conf", conf)
}

func TestAFailingMirrorGivesWayToTheRegistry(t *testing.T) {
	s, l := testimage.UseSettings(t), newLink(t, 1<<20)
	name, upstream := l.through(t, nil)
	mirror := l.registry.Proxy(t)
	useMirrors(t, s, upstream.Host, testimage.DeadHost(t), mirror.Host+"/empty", mirror.Host)
	o := image.Options{Patience: time.Second}

	l.pull(t, name, o, image.ExtractOptions{})
	if asked := upstream.Requests("/"); len(asked) > 0 {
		t.Errorf("with a good mirror the registry was asked %q", asked)
	}
	for _, f := range []testimage.Fault{testimage.Status(404), testimage.Status(503), testimage.Cut(0)} {
		mirror.Set(testimage.OnPath(l.layer, f))
		l.pull(t, name, o, image.ExtractOptions{})
	}
	wantError(t, tryOpen(t, upstream.Host+"/os/node:absent", o), fault.Failed, "not-found", "mirrors failed too")
}
