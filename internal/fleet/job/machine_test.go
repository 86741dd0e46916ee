package job

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// machine is a test machine with a real registry. Its boots are played;
// tests/packages and tests/cluster have real ones.
type machine struct {
	*testmachine.Machine
	t        *testing.T
	worker   *Worker
	registry *testimage.Registry
	repo     string

	reboots, requests, blobs atomic.Int32
	// onBlob, if set, runs before a blob is served.
	onBlob  atomic.Pointer[func()]
	workers sync.WaitGroup
}

// newMachine runs version 1.0, and tracks that tag of its repo.
func newMachine(t *testing.T) *machine {
	t.Parallel()
	m := &machine{t: t, registry: testimage.StartRegistry(t)}
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: m.registry.Host})
	counter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		if strings.Contains(r.URL.Path, "/blobs/") {
			m.blobs.Add(1)
			if hook := m.onBlob.Load(); hook != nil {
				(*hook)()
			}
		}
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(counter.Close)
	m.repo = counter.Listener.Addr().String() + "/os"

	c := config.Default()
	c.TLSVerify, c.Image = false, m.publish("1.0", testimage.OS("1.0"))
	m.Machine = testmachine.Install(testmachine.NewWorld(t, ""), c)
	m.worker = &Worker{
		Node: m.Node, Records: m.Records(), Run: m.Run(),
		Config: func() (config.Config, error) { return c, nil },
		Reboot: func(context.Context) error { m.reboots.Add(1); return nil },
	}
	t.Cleanup(m.workers.Wait)
	return m
}

func (m *machine) publish(tag string, img testimage.Image) string {
	m.registry.Push(m.t, "os:"+tag, img)
	return m.repo + ":" + tag
}

// fallBack cuts the power until the trial has no try left.
func (m *machine) fallBack() {
	m.Boot()
	for m.OnTrial() {
		m.Boot()
	}
}

// pod asks over real pipes, and ends with ctx while its worker lives on.
func (m *machine) pod(ctx context.Context, r Request) Answer {
	r.Format = wireFormat
	return ask(ctx, r, m.t.Output(), "test.service", serve(&m.workers, func(stdin, stdout *os.File) {
		pod, request, err := Accept(stdin, stdout)
		if err != nil {
			m.t.Error(err)
		}
		pod.Answer(m.worker.Serve(context.Background(), pod, request))
	}))
}

// serve stands for systemd, which gives a unit its own copies of the pipes.
func serve(units *sync.WaitGroup, unit func(stdin, stdout *os.File)) func(stdin, stdout *os.File) error {
	return func(stdin, stdout *os.File) error {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		in, errIn := syscall.Dup(int(stdin.Fd()))
		out, errOut := syscall.Dup(int(stdout.Fd()))
		syscall.CloseOnExec(in)
		syscall.CloseOnExec(out)
		units.Go(func() {
			stdin, stdout := os.NewFile(uintptr(in), "stdin"), os.NewFile(uintptr(out), "stdout")
			defer stdin.Close()
			defer stdout.Close()
			unit(stdin, stdout)
		})
		return errors.Join(errIn, errOut)
	}
}

func (m *machine) want(r Request, exit int, reason string) Answer {
	m.t.Helper()
	return wantAnswer(m.t, m.pod(m.t.Context(), r), exit, reason)
}

// wantQuietly is want for a run that may neither ask the registry nor reboot.
func (m *machine) wantQuietly(r Request, exit int, reason string) Answer {
	m.t.Helper()
	requests, reboots := m.requests.Load(), m.reboots.Load()
	a := m.want(r, exit, reason)
	if more, again := m.requests.Load()-requests, m.reboots.Load()-reboots; more != 0 || again != 0 {
		m.t.Fatalf("%s cost %d requests and %d reboots", reason, more, again)
	}
	return a
}

// wantState takes the deployments as "*2:trial 1:good", with a star at the next to boot.
func (m *machine) wantState(reboots int32, deployments string) {
	m.t.Helper()
	if got := rig.Summary(m.Status()); got != deployments {
		m.t.Fatalf("the deployments are %q, want %q", got, deployments)
	}
	if got := m.reboots.Load(); got != reboots {
		m.t.Fatalf("%d reboots, want %d", got, reboots)
	}
}

func wantAnswer(t *testing.T, a Answer, exit int, reason string) Answer {
	t.Helper()
	if a.Exit != exit || a.Result.Reason != reason || a.Result.Message == "" {
		t.Fatalf("want exit %d (%s), got %+v", exit, reason, a)
	}
	return a
}
