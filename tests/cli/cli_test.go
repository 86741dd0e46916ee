// Package cli_test runs the real binary on image files.
package cli_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

type file = testimage.File

var shipped = testimage.StandIn(runtime.GOARCH)

func release(t *testing.T, version string, files ...file) string {
	return testimage.OS(version, files...).Layout(t)
}

// onBothLayouts is the conformance suite: the layouts differ only in how many
// deployments they keep.
func onBothLayouts(t *testing.T, test func(*testing.T, api.Layout)) {
	t.Parallel()
	for _, layout := range []api.Layout{api.AB, api.Snapshots} {
		t.Run(string(layout), func(t *testing.T) {
			t.Parallel()
			test(t, layout)
		})
	}
}

func either[T any](layout api.Layout, ab, snapshots T) T {
	if layout == api.AB {
		return ab
	}
	return snapshots
}

// tree makes a directory from pairs of path and content.
func tree(t *testing.T, pairs ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(dir, pairs[i])
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Check(t, os.WriteFile(path, []byte(pairs[i+1]), 0o644))
	}
	return dir
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Check(t, err)
	return string(data)
}

func names(t *testing.T, dir string) (list []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	testenv.Check(t, err)
	for _, e := range entries {
		list = append(list, e.Name())
	}
	return list
}
