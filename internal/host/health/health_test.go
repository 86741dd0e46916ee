package health

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func failure(t *testing.T, err error) *Failure {
	t.Helper()
	f, ok := errors.AsType[*Failure](err)
	if !ok {
		t.Fatalf("got %v, want a failed check", err)
	}
	return f
}

func passesFrom(when time.Time) Check {
	return Check{Name: "late", Run: func(context.Context) error {
		if time.Now().Before(when) {
			return errors.New("not yet")
		}
		return nil
	}}
}

func TestWaitRetriesUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deadline := time.Now().Add(time.Minute)
		var heard *Failure
		testenv.Check(t, Wait(t.Context(), []Check{passesFrom(deadline)}, deadline, func(f *Failure) { heard = f }))
		if heard == nil || heard.Name != "late" || heard.Output != "not yet" {
			t.Errorf("while waiting the caller heard %v", heard)
		}

		deadline = time.Now().Add(time.Minute)
		f := failure(t, Wait(t.Context(), []Check{passesFrom(deadline.Add(time.Second))}, deadline, nil))
		if f.Name != "late" || !time.Now().Equal(deadline) {
			t.Errorf("got %v, %v after the deadline", f, time.Since(deadline))
		}
		testenv.Check(t, Wait(t.Context(), []Check{passesFrom(deadline)}, deadline.Add(-time.Hour), nil))
	})
}

func TestWaitOutlastsAStuckCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := Check{Name: "stuck", Run: func(context.Context) error { <-t.Context().Done(); return nil }}
		start := time.Now()
		f := failure(t, Wait(t.Context(), []Check{stuck}, start, nil))
		if f.Name != "stuck" || time.Since(start) >= 30*time.Second {
			t.Errorf("got %v after %v", f, time.Since(start))
		}
	})
}

func TestBeingStoppedIsNoFailure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	check := Check{Name: "c", Run: func(context.Context) error { cancel(); return errors.New("killed") }}
	if err := Wait(ctx, []Check{check}, time.Now(), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func script(t *testing.T, dir, name, body string) {
	t.Helper()
	testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(body), 0o755))
}

func TestEtcOverridesTheImagesChecks(t *testing.T) {
	usr, etc := t.TempDir(), t.TempDir()
	for _, name := range []string{"replaced", "masked", ".hidden"} {
		script(t, usr, name, "#!/bin/sh\nexit 1")
	}
	script(t, usr, "z-kept", "#!/bin/sh\nyes | head -c 1000000; echo the cause >&2; exit 3")
	script(t, etc, "replaced", "#!/bin/sh\nexit 0")
	testenv.Check(t, os.Symlink("/dev/null", filepath.Join(etc, "masked")))
	testenv.Check(t, os.WriteFile(filepath.Join(etc, "README"), nil, 0o644))

	f := failure(t, Wait(t.Context(), executables(usr, etc, "/absent"), time.Now(), nil))
	if f.Name != "z-kept" || !strings.HasSuffix(f.Output, "the cause (exit status 3)") || len(f.Output) > outputLimit {
		t.Errorf("got %d bytes: %v", len(f.Output), f)
	}
}

func TestBrokenChecksFailWithAHint(t *testing.T) {
	for body, hint := range map[string]string{"exit 0": "#! line", "#!/bin/sh\r\nexit 0": "CRLF"} {
		dir := t.TempDir()
		script(t, dir, "check", body)
		if f := failure(t, Wait(t.Context(), executables(dir), time.Now(), nil)); !strings.Contains(f.Output, hint) {
			t.Errorf("%q: %v", body, f)
		}
	}
}

func TestAHungCheckIsKilledWithItsChildren(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	testenv.Check(t, unix.Mkfifo(fifo, 0o600))
	script(t, dir, "hang", "#!/bin/sh\necho waiting\nsleep 600 > "+fifo+" &\nwait")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- execute(ctx, filepath.Join(dir, "hang")) }()

	child, err := os.Open(fifo)
	testenv.Check(t, err)
	defer child.Close()
	cancel()
	if err := <-done; err == nil || err.Error() != "waiting (did not finish in time)" {
		t.Errorf("got %v", err)
	}
	testenv.Check(t, child.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := child.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the child lives on")
	}
}

// isolate gives the test a thread with namespaces of its own, which end with it.
func isolate(t *testing.T, flags int) {
	t.Helper()
	testenv.NeedRoot(t)
	runtime.LockOSThread()
	testenv.Check(t, unix.Unshare(flags))
}

func TestDefaultRoute(t *testing.T) {
	testenv.Need(t, "ip")
	isolate(t, unix.CLONE_NEWNET)
	for _, step := range []struct {
		command string
		want    bool
	}{
		{"link set lo up", false},
		{"route add 192.0.2.0/24 dev lo", false},
		{"route add unreachable default", false},
		{"route replace blackhole default", false},
		{"route replace default dev lo", true},
		{"route del default", false},
		{"link add v0 type veth peer name v1", false},
		{"link set v0 up", false},
		{"link set v1 up", false},
		{"-6 route add default dev v0", true},
	} {
		testenv.Run(t, "ip", strings.Fields(step.command)...)
		if hasDefaultRoute() != step.want {
			t.Errorf("after ip %s: want %v", step.command, step.want)
		}
	}
}

func TestDataMounted(t *testing.T) {
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "data")
	testenv.Run(t, "mkfs.ext4", "-q", image, "8M")
	isolate(t, unix.CLONE_NEWNS)
	testenv.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	if dataMounted(dir) == nil {
		t.Error("a plain directory passed")
	}
	for args, want := range map[string]bool{"-t tmpfs none": false, "-o loop,ro " + image: false, "-o loop " + image: true} {
		if out, err := exec.Command("mount", append(strings.Fields(args), dir)...).CombinedOutput(); err != nil {
			t.Fatalf("mount %s: %s", args, out)
		}
		if err := dataMounted(dir); (err == nil) != want {
			t.Errorf("mount %s: %v", args, err)
		}
		testenv.Check(t, unix.Unmount(dir, 0))
	}

	testenv.Run(t, "mount", "-o", "loop,errors=remount-ro", image, dir)
	defer testenv.Run(t, "umount", dir)
	loop := filepath.Base(strings.TrimSpace(testenv.Run(t, "findmnt", "-no", "SOURCE", dir)))
	testenv.Check(t, os.WriteFile("/sys/fs/ext4/"+loop+"/trigger_fs_error", []byte("test"), 0))
	if dataMounted(dir) == nil {
		t.Error("ext4 passed after an error had made it read-only")
	}
}
