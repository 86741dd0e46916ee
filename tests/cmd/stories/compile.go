package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
)

// compiler builds each package's test binary once, when its first story needs it.
type compiler struct {
	dir    string
	builds sync.Map // from a package's directory to a func() error
}

func (c *compiler) binary(pkg string) (string, error) {
	path := filepath.Join(c.dir, pkg+".test")
	build, _ := c.builds.LoadOrStore(pkg, sync.OnceValue(func() error {
		// Linking is several times faster without debugging information.
		if out, err := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", path, "./"+pkg).CombinedOutput(); err != nil {
			return fmt.Errorf("go test -c: %w\n%s", err, out)
		}
		return nil
	}))
	return path, build.(func() error)()
}
