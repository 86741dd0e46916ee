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
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	checkout := filepath.Dir(strings.TrimSpace(string(gomod)))
	if out, err := exec.Command("make", "-C", checkout, "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w\n%s", err, out)
	}
	return filepath.Join(checkout, "bin/osupgrade"), nil
})
