package agent_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// listenAsSystemd returns a function that reads notifications up to a wanted one.
func listenAsSystemd(t *testing.T) func(string) {
	name := fmt.Sprintf("@osupgrade-test-%d", os.Getpid())
	socket, err := net.ListenPacket("unixgram", name)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, socket.Close()) })
	t.Setenv("NOTIFY_SOCKET", name)
	t.Setenv("WATCHDOG_USEC", "400000")
	t.Setenv("WATCHDOG_PID", "")
	return func(want string) {
		t.Helper()
		testenv.Check(t, socket.SetDeadline(time.Now().Add(2*time.Minute)))
		for message := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(message)
			if err != nil {
				t.Fatalf("waiting for %q: %v", want, err)
			}
			if strings.Contains(string(message[:n]), want) {
				return
			}
		}
	}
}

func TestService(t *testing.T) {
	b, expect, dir := newBench(t, "2"), listenAsSystemd(t), t.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	testenv.Check(t, free.Close())
	file, reload := filepath.Join(dir, "config.yaml"), make(chan os.Signal, 1)
	configure := func(last string) {
		content := fmt.Sprintf("image: registry.example/os\ninterval: 1s\nmetrics: {listen: '%s', textfile: %s/osupgrade.prom}\n%s\n", free.Addr(), dir, last)
		testenv.Check(t, record.WriteFile(file, []byte(content), 0o644))
	}
	wantMetrics := func(want string) (metrics string) {
		t.Helper()
		for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			response, err := http.Get(fmt.Sprintf("http://%s/metrics", free.Addr()))
			testenv.Check(t, err)
			body, err := io.ReadAll(response.Body)
			testenv.Check(t, err)
			testenv.Check(t, response.Body.Close())
			written, _ := os.ReadFile(dir + "/osupgrade.prom")
			if metrics = string(body); strings.Contains(metrics, want) && strings.Contains(string(written), want) {
				return metrics
			}
		}
		t.Fatalf("%s is not in:\n%s", want, metrics)
		return ""
	}

	configure("rebot: {}")
	b.lock.SetHolder("other")
	b.Agent().Clock = time.Now
	service := agent.Service{Agent: b.Agent(), Reload: reload, Load: func() (config.Config, error) { return config.Load(config.Source{File: file}) }}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- service.Run(ctx) }()
	expect("READY=1")
	expect(`STATUS=error: waiting for a valid configuration: ` + file + `:4: unknown key "rebot"`)
	expect("WATCHDOG=1")

	configure("reboot: {coordinator: fleetlock, fleetlock: {id: me, url: '" + b.lock.URL + "'}}")
	reload <- syscall.SIGHUP
	expect("STATUS=waiting for a slot in FleetLock group default (HTTP 423, lock_held: held by other) (since 20")

	configure("reboot: {coordinator: nne}")
	reload <- syscall.SIGHUP
	metrics := wantMetrics("osupgrade_config_valid 0")
	wantMetrics(`osupgrade_waiting_info{detail="a slot in FleetLock group default (HTTP 423, lock_held: held by other)",reason="lock"} 1`)
	stop()
	expect("STOPPING=1")
	testenv.Check(t, <-ended)
	b.want("1", 0, "other")

	rules, err := os.ReadFile("../../../deploy/alerts.yaml")
	testenv.Check(t, err)
	for _, name := range regexp.MustCompile(`osupgrade_\w+(\{state="[\w-]+"\})?`).FindAllString(string(rules), -1) {
		if !strings.Contains(metrics, "\n"+name) {
			t.Errorf("an alert rule uses %s, which is not exported", name)
		}
	}
}

func TestUnchangedTagCostsOneManifestRequest(t *testing.T) {
	host, _, _ := strings.Cut(testimage.StartRegistry(t).Push(t, "os:stable", testimage.OS("1")), "/")
	var manifests, others atomic.Int32
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/manifests/") {
			manifests.Add(1)
		} else if r.URL.Path != "/v2/" {
			others.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	release, err := agent.Finder()(t.Context(), config.Config{Image: front.Listener.Addr().String() + "/os:stable"}, api.Deployment{})
	if err != nil || release.Resolved == "" || manifests.Load() != 1 || others.Load() != 0 {
		t.Fatalf("got %+v, %v, for %d manifest requests and %d others", release, err, manifests.Load(), others.Load())
	}
}
