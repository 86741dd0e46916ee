package reboot

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testlock"
)

func wantWait(t *testing.T, err error, reason Reason, says string) {
	t.Helper()
	if wait, ok := errors.AsType[*Wait](err); !ok || wait.Reason != reason || !strings.Contains(wait.For, says) {
		t.Fatalf("got %v, want a wait for %s that says %q", err, reason, says)
	}
}

func TestFleetLock(t *testing.T) {
	for _, full := range []int{http.StatusInternalServerError, http.StatusLocked} {
		server, ctx := testlock.Start(t, full), t.Context()
		a, b := FleetLock{URL: server.URL + "/", ID: "a"}, FleetLock{URL: server.URL, ID: "b"}
		testenv.Check(t, a.Acquire(ctx, Target{}))
		testenv.Check(t, a.Acquire(ctx, Target{}))
		wantWait(t, b.Acquire(ctx, Target{}), ReasonLock, "lock_held: held by a")
		testenv.Check(t, b.Release(ctx, Target{}, Cancelled))

		wantWait(t, a.Release(ctx, Target{Version: "2"}, FellBack), ReasonHeld, "repair --release")
		if server.Holder() != "a" {
			t.Fatalf("after a fallback the holder is %q", server.Holder())
		}
		testenv.Check(t, a.Release(ctx, Target{}, Cancelled))
		testenv.Check(t, b.Acquire(ctx, Target{}))
		testenv.Check(t, b.Release(ctx, Target{}, Succeeded))
		if server.Holder() != "" {
			t.Fatalf("in the end the holder is %q", server.Holder())
		}
	}
}

func TestFleetLockTakesNoLoginPageForASlot(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/login" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	}))
	defer server.Close()
	lock := FleetLock{URL: strings.Replace(server.URL, "//", "//me:secret@", 1), ID: "a"}
	wantWait(t, lock.Acquire(t.Context(), Target{}), ReasonOperator, "HTTP 302")
	server.Close()
	if err := lock.Acquire(t.Context(), Target{}); err == nil || strings.Contains(err.Error(), "secret") {
		t.Fatalf("with the server gone: %v", err)
	}
}

func TestFleetLockTellsAWrongURLFromAQueue(t *testing.T) {
	lock := FleetLock{URL: testlock.Start(t, http.StatusLocked).URL + "/v1", ID: "a"}
	wantWait(t, lock.Acquire(t.Context(), Target{}), ReasonOperator, "(HTTP 404, 404 page not found): check its URL")
	wantWait(t, lock.Release(t.Context(), Target{}, Succeeded), ReasonOperator, "to take its slot back")
}

func TestFleetLockID(t *testing.T) {
	// From `systemd-id128 machine-id --app-specific=de35106b6ec24688b63afddaa156679b`.
	if id, err := zincatiID("0123456789abcdef0123456789abcdef\n"); id != "583627a932274834a8ebd99f4ed41c0d" {
		t.Errorf("got %s, %v", id, err)
	}
	if id, err := zincatiID("uninitialized\n"); err == nil {
		t.Errorf("got %s", id)
	}
}

func TestKuredRemovesOnlyItsOwnSentinel(t *testing.T) {
	kured := Kured{Sentinel: filepath.Join(t.TempDir(), "run", "reboot-required")}
	exists := func() bool { _, err := os.Stat(kured.Sentinel); return err == nil }
	for _, theirs := range []bool{false, true} {
		if theirs {
			testenv.Check(t, os.WriteFile(kured.Sentinel, nil, 0o644))
		}
		wantWait(t, kured.Reboot(t.Context()), ReasonOperator, "kured")
		if !exists() {
			t.Fatal("no sentinel")
		}
		testenv.Check(t, kured.Release(t.Context(), Target{}, Cancelled))
		if exists() != theirs {
			t.Fatalf("somebody else's: %v; still there: %v", theirs, exists())
		}
	}
}

// The error goes to status and to the metrics.
func TestFleetLockKeepsItsURLOutOfErrors(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	host := server.Listener.Addr().String()
	err := FleetLock{URL: "http://secret-token@" + host + "/?key=secret", ID: "a"}.Acquire(t.Context(), Target{})
	if err == nil || !strings.Contains(err.Error(), host) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
