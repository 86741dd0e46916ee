package testmachine

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

// World is what machines share. It changes only between their steps.
type World struct {
	Now time.Time
	// Tag is the version that the tracked tag points at. One that starts with
	// "bad" does not boot, with "sick" fails its health check, and with "iso" is refused.
	// "app" adds a user of that name.
	Tag string

	tb  testing.TB
	dir string

	mu     sync.Mutex
	images map[string]string // by version
}

// NewWorld starts on a Friday at noon.
func NewWorld(tb testing.TB, tag string) *World {
	tb.Helper()
	// An image's files belong to root.
	testenv.NeedRoot(tb)
	// The flow calls syncfs, which on a real disk waits for all other writers too.
	dir, err := os.MkdirTemp("/dev/shm", "osupgrade-test-")
	testenv.Check(tb, err)
	tb.Cleanup(func() { testenv.Check(tb, os.RemoveAll(dir)) })
	w := &World{Now: time.Date(2026, time.January, 2, 12, 0, 0, 0, time.UTC), Tag: tag, tb: tb, dir: dir, images: map[string]string{}}
	standIn := testimage.Program(runtime.GOARCH) + "\x00osupgrade boots format 1\x00osupgrade resets state\x00"
	w.check(os.WriteFile(w.binary(), []byte(standIn), 0o755))
	return w
}

// binary stands in for osupgrade, which would be nearly all of a deployment.
func (w *World) binary() string { return filepath.Join(w.dir, "osupgrade") }

// Image names the OCI layout of a version, and makes it at the first call.
func (w *World) Image(version string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.images[version] == "" {
		image := testimage.OS(version)
		if version == "app" {
			image = image.With(testimage.File{Path: "etc/passwd", Data: "root:x:0:0::/root:/bin/sh\napp:x:990:0::/:\n"})
		}
		if strings.HasPrefix(version, "iso") {
			image = testimage.ISOCarrier(1 << 20)
		}
		w.images[version] = image.Layout(w.tb)
	}
	return w.images[version]
}

func (w *World) check(err error) {
	w.tb.Helper()
	testenv.Check(w.tb, err)
}
