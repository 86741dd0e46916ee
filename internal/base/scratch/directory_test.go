package scratch

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestOnlyWhatKilledRunsLeftIsSwept(t *testing.T) {
	parent := t.TempDir()
	create := func() *Directory {
		d, err := NewDirectory(parent, Preview)
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile(d.Path+"/file", nil, 0o600))
		return d
	}
	running, killed := create(), create()
	testenv.Check(t, killed.held.Close())
	users, link := parent+"/osupgrade-notes-1", parent+"/osupgrade-rpmdb-1"
	testenv.Check(t, os.MkdirAll(users+"/kept", 0o700))
	testenv.Check(t, os.Symlink(users, link))

	testenv.Check(t, create().Remove())
	want := []string{users + "/kept", running.Path + "/file", link + "/kept"}
	if left, _ := filepath.Glob(parent + "/*/*"); !slices.Equal(left, want) {
		t.Errorf("there are %q, want %q", left, want)
	}
	testenv.Check(t, running.Remove())
}
