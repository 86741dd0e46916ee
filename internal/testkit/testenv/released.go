package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// releasedCommit is the release that today's program must share a disk with.
const releasedCommit = "dca1cf1a4988f4f9e3ddcf8fecbe3596182865ea"

// CacheDir keeps what is slow to build between runs.
func CacheDir() string {
	return cmp.Or(os.Getenv("OSUPGRADE_CACHE"), "/var/cache/osupgrade")
}

var buildingRelease sync.Mutex

// ReleasedBinary is the released osupgrade, built from git history into the cache.
func ReleasedBinary(tb testing.TB) string {
	tb.Helper()
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	path := filepath.Join(CacheDir(), "released", releasedCommit)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	NeedRoot(tb)
	if exec.Command("git", "cat-file", "-e", releasedCommit).Run() != nil {
		Missing(tb, "commit "+releasedCommit+", which a shallow clone or a tarball lacks")
	}
	Check(tb, os.MkdirAll(filepath.Dir(path), 0o755))
	source, err := os.MkdirTemp(filepath.Dir(path), "source-")
	Check(tb, err)
	defer func() { Check(tb, os.RemoveAll(source)) }()

	// From a subdirectory, git would archive only that.
	checkout := strings.TrimSpace(Run(tb, "git", "rev-parse", "--show-toplevel"))
	archive := filepath.Join(source, "source.tar")
	Run(tb, "git", "-C", checkout, "archive", "--output", archive, releasedCommit)
	Run(tb, "tar", "-C", source, "-xf", archive)
	Run(tb, "make", "-C", source, "build", "VERSION="+releasedCommit[:7])
	Check(tb, os.Rename(filepath.Join(source, "bin/osupgrade"), path))
	return path
}
