package labels

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestABootReadsAllOfVarOnlyWhenItMust(t *testing.T) {
	testenv.NeedRoot(t)
	d := persist.Dir(t.TempDir())
	first := selinux.Source{Contexts: []string{"/.* u:r:any\n/etc/.* u:r:etc"}}
	second := selinux.Source{Contexts: []string{first.Contexts[0] + "\n/var/db/.* u:r:db"}}
	shared := d.State("var")
	boot := func(id, parent int, source selinux.Source, made ...string) {
		t.Helper()
		last, err := On(d).Suspend()
		testenv.Check(t, err)
		policy, err := source.Parse()
		testenv.Check(t, err)
		testenv.Check(t, On(d).Label(t.Context(), Boot{
			Info: deployment.Info{ID: id, Parent: parent}, Node: source, Image: source, Last: last,
			Shared: []deployment.Persistent{{Name: "var", At: "/var"}}, Made: made,
		}, policy))
	}
	want := func(path, label string) {
		t.Helper()
		got := make([]byte, 64)
		if _, _ = unix.Getxattr(path, selinux.Attribute, got); unix.ByteSliceToString(got) != label {
			t.Errorf("%s has %q, and should have %q", path, unix.ByteSliceToString(got), label)
		}
	}
	// Only a walk of everything finds this file.
	canary := func() string {
		testenv.Check(t, os.RemoveAll(shared+"/log/canary"))
		write(t, shared+"/log/canary", "")
		return shared + "/log/canary"
	}

	write(t, shared+"/db/table", "")
	write(t, d.Etc(1)+"/hosts", "")
	boot(1, 0, first)
	want(shared+"/db/table", "u:r:any")
	want(d.Etc(1)+"/hosts", "u:r:etc")

	unseen := canary()
	write(t, shared+"/lib/shipped", "")
	boot(2, 1, second, shared+"/lib")
	want(shared+"/db/table", "u:r:db")
	want(shared+"/lib/shipped", "u:r:any")
	boot(1, 0, first)
	want(shared+"/db/table", "u:r:any")
	want(unseen, "")

	// The power goes in the middle of a boot.
	_, err := On(d).Suspend()
	testenv.Check(t, err)
	boot(1, 0, first)
	want(unseen, "u:r:any")

	// Deployment 3 was of a release that knows no labels.
	unseen = canary()
	boot(4, 3, first)
	want(unseen, "u:r:any")
}

func write(t *testing.T, name, text string) {
	t.Helper()
	testenv.Check(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testenv.Check(t, os.WriteFile(name, []byte(text), 0o644))
}
