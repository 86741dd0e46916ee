package testenv

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// Filesystem mounts a new one from an image file, until the test ends, and returns where.
func Filesystem(tb testing.TB, kind string, size int64) string {
	tb.Helper()
	NeedRoot(tb)
	image, point := filepath.Join(tb.TempDir(), "filesystem.img"), tb.TempDir()
	Check(tb, os.WriteFile(image, nil, 0o600))
	Check(tb, os.Truncate(image, size))
	Run(tb, "mkfs."+kind, "-q", image)
	Run(tb, "mount", "-o", "loop", image, point)
	tb.Cleanup(func() { Check(tb, unix.Unmount(point, unix.MNT_DETACH)) })
	return point
}

// Memory is a directory on a tmpfs of its own, for a test that flushes often.
func Memory(tb testing.TB) string {
	tb.Helper()
	NeedRoot(tb)
	point := tb.TempDir()
	Check(tb, unix.Mount("tmpfs", point, "tmpfs", 0, "mode=755"))
	tb.Cleanup(func() { Check(tb, unix.Unmount(point, unix.MNT_DETACH)) })
	return point
}
