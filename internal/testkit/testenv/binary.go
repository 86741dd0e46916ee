package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Binary is the osupgrade to test: $OSUPGRADE_BIN, or else built from this checkout.
func Binary(tb testing.TB) string {
	tb.Helper()
	path, err := binary()
	Check(tb, err)
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("OSUPGRADE_BIN"); path != "" {
		return filepath.Abs(path)
	}
	checkout, err := findCheckout()
	if err != nil {
		return "", err
	}
	if out, err := exec.Command("make", "-C", checkout, "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w\n%s", err, out)
	}
	return filepath.Join(checkout, "bin/osupgrade"), nil
})

// Checkout is the absolute path of the repository. runtime.Caller cannot tell, because of -trimpath.
func Checkout(tb testing.TB) string {
	tb.Helper()
	dir, err := findCheckout()
	Check(tb, err)
	return dir
}

var findCheckout = sync.OnceValues(func() (string, error) {
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(gomod))), nil
})
