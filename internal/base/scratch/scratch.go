// Package scratch places temporary files that may be large.
package scratch

import (
	"errors"
	"os"
	"sync"
)

// Dir returns $TMPDIR if that is set. Otherwise it avoids /tmp where it can, because /tmp is often in memory.
func Dir() string {
	if info, err := os.Stat("/var/tmp"); os.Getenv("TMPDIR") == "" && err == nil && info.IsDir() {
		return "/var/tmp"
	}
	return os.TempDir()
}

var sweepOnce = sync.OnceFunc(func() { sweep(Dir()) })

// File creates a temporary file without a name, so a killed process leaves nothing behind.
func File() (*os.File, error) {
	sweepOnce()
	f, err := os.CreateTemp(Dir(), "osupgrade-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
