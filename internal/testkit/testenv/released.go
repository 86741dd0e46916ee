package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Release is the commit of a released osupgrade. A node may fall back to any
// release, so today's program must share a disk with each.
type Release string

// The releases. A test of what only the oldest lacks names FirstRelease.
const (
	FirstRelease Release = "dca1cf1a4988f4f9e3ddcf8fecbe3596182865ea"
	LastRelease  Release = "66c90dec050f4e9d3c324d404b9a0c19e02f42fc"
)

// Releases lists them all, the oldest first.
var Releases = []Release{FirstRelease, LastRelease}

// Name is the short form of the commit.
func (r Release) Name() string { return string(r[:7]) }

// EachRelease runs a subtest for each release.
func EachRelease(t *testing.T, test func(*testing.T, Release)) {
	for _, r := range Releases {
		t.Run(r.Name(), func(t *testing.T) { test(t, r) })
	}
}

// CacheDir keeps what is slow to build between runs.
func CacheDir() string {
	return cmp.Or(os.Getenv("OSUPGRADE_CACHE"), "/var/cache/osupgrade")
}

var buildingRelease sync.Mutex

// Binary is the path of the released osupgrade, built from git history into the cache.
func (r Release) Binary(tb testing.TB) string {
	tb.Helper()
	commit := string(r)
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	path := filepath.Join(CacheDir(), "released", commit)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	NeedRoot(tb)
	if exec.Command("git", "cat-file", "-e", commit).Run() != nil {
		Missing(tb, "commit "+commit+", which a shallow clone or a tarball lacks")
	}
	Check(tb, os.MkdirAll(filepath.Dir(path), 0o755))
	source, err := os.MkdirTemp(filepath.Dir(path), "source-")
	Check(tb, err)
	defer func() { Check(tb, os.RemoveAll(source)) }()

	// From a subdirectory, git would archive only that.
	archive := filepath.Join(source, "source.tar")
	Run(tb, "git", "-C", Checkout(tb), "archive", "--output", archive, commit)
	Run(tb, "tar", "-C", source, "-xf", archive)
	Run(tb, "make", "-C", source, "build", "VERSION="+r.Name())
	Check(tb, os.Rename(filepath.Join(source, "bin/osupgrade"), path))
	return path
}
