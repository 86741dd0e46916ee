package testimage

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

var quiet = log.New(io.Discard, "", 0)

// StartReferrersRegistry serves a registry that has the referrers API, which
// docker-registry lacks.
func StartReferrersRegistry(tb testing.TB) *Registry {
	server := httptest.NewServer(registry.New(registry.WithReferrersSupport(true), registry.Logger(quiet)))
	tb.Cleanup(server.Close)
	return &Registry{Host: server.Listener.Addr().String()}
}

// DeadHost is an address on loopback that drops every connection. A closed port
// would not do, since another test may take it.
func DeadHost(tb testing.TB) string {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(tb, err)
	tb.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

// Fault handles a request in place of the registry, which is next.
type Fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy stands in front of a registry, records the requests, and misbehaves
// when told to.
type Proxy struct {
	Host string

	fault    atomic.Pointer[Fault]
	sent     atomic.Int64
	mu       sync.Mutex
	requests []string
}

// Proxy starts one that speaks plain HTTP.
func (r *Registry) Proxy(tb testing.TB) *Proxy { return r.ProxyTLS(tb, nil) }

// ProxyTLS starts one that speaks TLS, unless conf is nil.
func (r *Registry) ProxyTLS(tb testing.TB, conf *tls.Config) *Proxy {
	p := &Proxy{}
	upstream := &http.Transport{MaxIdleConnsPerHost: 32}
	next := &httputil.ReverseProxy{
		Rewrite:   func(pr *httputil.ProxyRequest) { pr.SetURL(&url.URL{Scheme: "http", Host: r.Host}) },
		Transport: upstream, ErrorLog: quiet,
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		p.mu.Lock()
		p.requests = append(p.requests, strings.TrimSpace(req.Method+" "+req.URL.Path+" "+req.Header.Get("Range")))
		p.mu.Unlock()
		plain := w
		w = Writing(w, func(b []byte) (int, error) {
			p.sent.Add(int64(len(b)))
			return plain.Write(b)
		})
		if fault := p.fault.Load(); fault != nil && *fault != nil {
			(*fault)(w, req, next)
		} else {
			next.ServeHTTP(w, req)
		}
	}))
	server.Config.ErrorLog = quiet
	if server.TLS = conf; conf != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		upstream.CloseIdleConnections()
	})
	p.Host = server.Listener.Addr().String()
	return p
}

// Set replaces the fault. With nil the proxy behaves.
func (p *Proxy) Set(f Fault) { p.fault.Store(&f) }

// Sent counts the bytes of all response bodies.
func (p *Proxy) Sent() int64 { return p.sent.Load() }

// Requests lists those, as "METHOD PATH [RANGE]", that contain the text.
func (p *Proxy) Requests(containing string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r string) bool { return !strings.Contains(r, containing) })
}

// OnPath confines a fault to the requests whose path contains the text.
func OnPath(containing string, f Fault) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, containing) {
			f(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// Times confines a fault to its first n requests.
func Times(n int64, f Fault) Fault {
	var seen atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if seen.Add(1) <= n {
			f(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// Status answers with a status and no body. The header is pairs of name and value.
func Status(code int, header ...string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

// Cut drops the connection after so many bytes of a body.
func Cut(after int) Fault { return breakAfter(after, func(*http.Request) {}) }

// Stall goes silent after so many bytes of a body.
func Stall(after int) Fault {
	return breakAfter(after, func(r *http.Request) { <-r.Context().Done() })
}

func breakAfter(after int, then func(*http.Request)) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		left := after
		next.ServeHTTP(Writing(w, func(b []byte) (int, error) {
			if len(b) <= left {
				left -= len(b)
				return w.Write(b)
			}
			_, _ = w.Write(b[:left])
			_ = http.NewResponseController(w).Flush()
			then(r)
			panic(http.ErrAbortHandler)
		}), r)
	}
}

// Slow sends a body in pieces of the given size, with a pause before each.
func Slow(piece int, pause time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(Writing(w, func(b []byte) (int, error) {
			for part := range slices.Chunk(b, piece) {
				time.Sleep(pause)
				if _, err := w.Write(part); err != nil {
					return 0, err
				}
				if err := http.NewResponseController(w).Flush(); err != nil {
					return 0, err
				}
			}
			return len(b), nil
		}), r)
	}
}

// IgnoreRange serves whole blobs only.
func IgnoreRange(w http.ResponseWriter, r *http.Request, next http.Handler) {
	r.Header.Del("Range")
	next.ServeHTTP(w, r)
}

// Writing is w with another Write.
func Writing(w http.ResponseWriter, write func([]byte) (int, error)) http.ResponseWriter {
	return writer{w, write}
}

type writer struct {
	http.ResponseWriter
	write func([]byte) (int, error)
}

func (w writer) Write(b []byte) (int, error) { return w.write(b) }
func (w writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Corrupt inverts one byte of a body.
func Corrupt(at int) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		left := at
		next.ServeHTTP(Writing(w, func(b []byte) (int, error) {
			if left >= 0 && left < len(b) {
				b = slices.Clone(b)
				b[left] ^= 0xff
			}
			left -= len(b)
			return w.Write(b)
		}), r)
	}
}
