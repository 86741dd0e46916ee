package image_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// spoolOf is a filesystem of its own, since the spool minds how full that is.
func spoolOf(t *testing.T, size string) string {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	testenv.Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { testenv.Check(t, unix.Unmount(dir, 0)) })
	return dir
}

func roomySpool(t *testing.T) string { return spoolOf(t, "64m") }

// interrupt leaves the start of the large layer in the spool, and returns its file.
func (l link) interrupt(t *testing.T, o image.ExtractOptions) string {
	t.Helper()
	name, _ := l.through(t, both(testimage.Times(2, testimage.Cut(600_000)), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if asked := r.Header.Get("Range"); strings.HasPrefix(asked, "bytes=7") {
			testimage.Status(503, "Retry-After", "3600")(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}))
	_, _, err := extract(t, open(t, name, hasty), o)
	wantError(t, err, fault.Later, "registry-unavailable")
	files, _ := filepath.Glob(o.Spool + "/*" + strings.TrimPrefix(l.layer, "sha256:") + "*")
	if len(files) != 1 {
		t.Fatalf("the spool has %q", files)
	}
	return files[0]
}

func TestAnInterruptedPullGoesOn(t *testing.T) {
	t.Parallel()
	l, o := newLink(t, 1<<20), image.ExtractOptions{Spool: roomySpool(t), Gentle: true}
	l.interrupt(t, o)
	name, _ := l.through(t, nil)
	img := open(t, name, plain)
	left := img.BytesToFetch(o)
	dir, stats, err := extract(t, img, o)
	testenv.Check(t, err)
	wantFile(t, dir, "large", l.content)
	if stats.Fetched != left || left > img.Info().Size-700_000 {
		t.Errorf("foresaw %d bytes and fetched %d, of %d", left, stats.Fetched, img.Info().Size)
	}
}

func TestADamagedSpoolCostsADownload(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	for what, damage := range map[string]func([]byte) []byte{
		"a bit in the head": func(b []byte) []byte { b[0] ^= 1; return b },
		"a bit further on":  func(b []byte) []byte { b[400_000] ^= 1; return b },
		"a tail of zeros":   func(b []byte) []byte { clear(b[500_000:]); return b },
		"too long":          func(b []byte) []byte { return append(b, b...) },
		"empty":             func([]byte) []byte { return nil },
	} {
		t.Run(what, func(t *testing.T) {
			o := image.ExtractOptions{Spool: roomySpool(t)}
			file := l.interrupt(t, o)
			kept, err := os.ReadFile(file)
			testenv.Check(t, err)
			testenv.Check(t, os.WriteFile(file, damage(kept), 0o600))
			name, _ := l.through(t, nil)
			l.pull(t, name, plain, o)
		})
	}
}

func TestWrongBytesFromTheSourceDoNotStayInTheSpool(t *testing.T) {
	t.Parallel()
	l, o := newLink(t, 1<<20), image.ExtractOptions{Spool: roomySpool(t)}
	name, _ := l.through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(testimage.Writing(w, func(b []byte) (int, error) { return w.Write(make([]byte, len(b))) }), r)
	})
	if _, _, err := extract(t, open(t, name, plain), o); !errors.Is(err, image.ErrLater) {
		t.Fatalf("got %v", err)
	}
	name, _ = l.through(t, nil)
	if extra := l.pull(t, name, plain, o); extra != 0 {
		t.Errorf("fetched %d bytes more than the image has", extra)
	}
}

func TestASpoolWithNoRoomIsPassedOver(t *testing.T) {
	t.Parallel()
	l := newLink(t, 1<<20)
	name, _ := l.through(t, nil)
	small := spoolOf(t, "1100k")
	testenv.Check(t, os.WriteFile(small+"/file", nil, 0o644))
	for _, dir := range []string{small, small + "/file/spool"} {
		l.pull(t, name, plain, image.ExtractOptions{Spool: dir})
	}
	if files, _ := filepath.Glob(small + "/*" + strings.TrimPrefix(l.layer, "sha256:") + "*"); len(files) > 0 {
		t.Errorf("a layer took the last of the disk: %q", files)
	}
}

func TestInspectFillsTheSpoolForExtract(t *testing.T) {
	t.Parallel()
	l, o := newLink(t, 1<<20), image.ExtractOptions{Spool: roomySpool(t)}
	stale := o.Spool + "/sha256-" + strings.Repeat("0", 64) + ".blob1"
	testenv.Check(t, os.WriteFile(stale, []byte("of another image"), 0o600))
	name, _ := l.through(t, nil)
	img := open(t, name, plain)
	_, err := img.Inspect(t.Context(), o)
	testenv.Check(t, err)
	var last image.Progress
	o.Progress = func(p image.Progress) { last = p }
	_, stats, err := extract(t, img, o)
	testenv.Check(t, err)
	if size := img.Info().Size; stats.Fetched != size || last.Done != size || last.Total != size {
		t.Errorf("of %d bytes fetched %d, and ended at %+v", size, stats.Fetched, last)
	}
	if _, err := os.Stat(stale); err == nil {
		t.Error("another image's blob is still there")
	}
}

func TestLayersOfAnEarlierTreeAreNotFetched(t *testing.T) {
	t.Parallel()
	l, index := newLink(t, 1<<20), filepath.Join(t.TempDir(), "index")
	name, proxy := l.through(t, nil)
	root, _, err := extract(t, open(t, name, plain), image.ExtractOptions{Index: index})
	testenv.Check(t, err)
	before := len(proxy.Requests(l.layer))

	l.registry.Push(t, "os/node:1", testimage.OS("2").With(testimage.File{Path: "large", Data: l.content}))
	img, o := open(t, name, plain), image.ExtractOptions{Local: []image.Local{{Root: root, Index: index}}}
	dir, stats, err := extract(t, img, o)
	testenv.Check(t, err)
	wantFile(t, dir, "large", l.content)
	if len(proxy.Requests(l.layer)) != before || stats.Fetched != img.BytesToFetch(o) || stats.Fetched > 1000 || stats.Reused < 1<<20 {
		t.Errorf("got %+v, foresaw %d, and asked %q", stats, img.BytesToFetch(o), proxy.Requests(l.layer))
	}
}
