package executable

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestAProgramThatCannotRunIsListedAndFails(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "etc/osupgrade/health.d")
	testenv.Check(t, os.MkdirAll(dir+"/lib", 0o755))
	for name, mode := range map[string]os.FileMode{
		"runs": 0o755, "runs.txt": 0o755, "forgotten.sh": 0o644,
		"runs~": 0o755, "#runs#": 0o755, ".runs.swp": 0o644, "runs.dpkg-old": 0o755, "README": 0o755, "notes.md": 0o644, "off.disabled": 0o644,
	} {
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"), mode))
	}
	testenv.Check(t, os.WriteFile(dir+"/empty", nil, 0o644))
	testenv.Check(t, os.Symlink("/dev/null", dir+"/masked"))
	testenv.Check(t, os.Symlink("gone", dir+"/dangling"))

	got, err := List(dir)
	if want := []string{dir + "/dangling", dir + "/forgotten.sh", dir + "/runs", dir + "/runs.txt"}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
	if err := Explain(exec.Command(dir + "/forgotten.sh").Run()); !IsNodesFault(err) || !strings.HasSuffix(err.Error(), "not executable") {
		t.Errorf("it gave %v", err)
	}
}
