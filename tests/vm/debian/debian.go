// Package debian builds stock Debian roots with mmdebstrap, and caches them.
// They hold nothing of osupgrade.
package debian

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Tar returns the path of the root as an uncompressed tar file, which callers
// must not change. The first call takes minutes, and needs root and the network.
func (r Recipe) Tar(ctx context.Context) (string, error) {
	args := slices.Concat([]string{"--variant=apt", "--architectures=" + r.Arch(), "--format=tar"}, r.args, []string{r.suite})
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", args))
	return Cached(fmt.Sprintf("debian-%s-%x.tar", r.Name, sum[:6]), func(path string) error {
		fmt.Fprintf(os.Stderr, "building the %s Debian root, once; this takes a few minutes\n", r.Name)
		cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, path)...)
		if r.Arch() != runtime.GOARCH {
			cmd = emulated(ctx, cmd.Args)
		}
		// On SIGKILL mmdebstrap would leave its mounts behind.
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("mmdebstrap: %w\n%s", err, out[max(0, len(out)-4096):])
		}
		return nil
	})
}

// Cached returns the path of a file in the cache, and has build write it if it
// is not there. Processes that want the same file wait for one build.
func Cached(name string, build func(path string) error) (string, error) {
	path := filepath.Join(testenv.CacheDir(), name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(testenv.CacheDir(), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	partial := path + ".partial"
	if err := build(partial); err != nil {
		return "", errors.Join(err, os.RemoveAll(partial))
	}
	return path, os.Rename(partial, path)
}
