package persist_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/shareddir"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func write(t *testing.T, name, text string) {
	t.Helper()
	testenv.Check(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testenv.Check(t, os.WriteFile(name, []byte(text), 0o644))
}

func wantFile(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestRollbackCarriesTheChangesBackOnce(t *testing.T) {
	testenv.NeedRoot(t)
	for name, visited := range map[string]bool{"straight back": false, "after a boot from the menu": true} {
		t.Run(name, func(t *testing.T) {
			d, images := persist.Dir(t.TempDir()), map[int]string{1: t.TempDir(), 2: t.TempDir()}
			boot := func(id int) {
				_, err := etcdir.On(d).Ensure(id, id-1, images[id], "")
				testenv.Check(t, err)
				_, err = etcdir.On(d).TakeOver(id, images[id])
				testenv.Check(t, err)
				testenv.Check(t, etcdir.On(d).Booted(id))
			}
			write(t, images[1]+"/release", "1")
			write(t, images[2]+"/release", "2")
			testenv.Check(t, etcdir.On(d).Start(1, images[1], func(string) error { return nil }))
			write(t, d.Etc(1)+"/note", "first")
			boot(2)
			write(t, d.Etc(2)+"/note", "second")
			before := d.Deployment(1).Path(persist.EtcBeforeRollback)
			if visited {
				// This rollback is called off by the boot of the same system.
				testenv.Check(t, etcdir.On(d).HandOver(2, 1))
				boot(2)
				boot(1)
				wantFile(t, d.Etc(1)+"/note", "first")
				before = d.Path(persist.SetAside, "1", "etc")
			}

			testenv.Check(t, etcdir.On(d).HandOver(2, 1))
			boot(1)
			wantFile(t, d.Etc(1)+"/note", "second")
			wantFile(t, d.Etc(1)+"/release", "1")
			wantFile(t, before+"/note", "first")
			write(t, d.Etc(1)+"/note", "third")
			boot(1)
			wantFile(t, d.Etc(1)+"/note", "third")
		})
	}
}

func TestSharedDirectoriesCountAsMergedOnlyWhenTheyAre(t *testing.T) {
	testenv.NeedRoot(t)
	d, root := persist.Dir(t.TempDir()), t.TempDir()
	write(t, root+"/srv/file", "image")
	open := func(id int) *shareddir.Dirs {
		s, err := shareddir.Open(d, deployment.Info{ID: id}, root, nil)
		testenv.Check(t, err)
		return s
	}
	_, err := open(1).Merge()
	testenv.Check(t, err)
	if !open(1).Merged() || open(2).Merged() {
		t.Error("the merge does not count for its deployment alone")
	}

	// Origins that cannot be read must not bring a deleted file back.
	testenv.Check(t, os.Remove(d.State("/srv/file")))
	origins := d.Path(persist.SharedOrigins, "origins.gz")
	testenv.Check(t, os.Remove(origins))
	testenv.Check(t, os.Symlink("/proc/self/mem", origins))
	if _, err := open(2).Merge(); err == nil || open(1).Merged() || open(2).Merged() {
		t.Errorf("a merge that cannot read the origins gave %v, or counts", err)
	}
	wantFile(t, d.State("/srv/file"), "")
}
