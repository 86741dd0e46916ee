package inventory

import (
	"io/fs"
	"path"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const status = `Package: a
Conffiles:
 /etc/a/my file 11111111111111111111111111111111
 /etc/a/old 22222222222222222222222222222222 obsolete
Description: a
 /etc/not-a-setting 33333333333333333333333333333333
`

func read(tb testing.TB, list, sums, status string) Packages {
	r := reader{files: Packages{}, tops: map[string]string{}, root: fstest.MapFS{
		"lib": {Mode: fs.ModeSymlink, Data: []byte("usr/lib")}, "usr/lib/a": {},
		dpkgInfo + "/a.list": {Data: []byte(list)}, dpkgInfo + "/a.md5sums": {Data: []byte(sums)}, "var/lib/dpkg/status": {Data: []byte(status)},
	}}
	testenv.Check(tb, r.readDpkgLists())
	testenv.Check(tb, r.readConffiles())
	r.parseRPM(list)
	return r.files
}

func TestDpkgsDatabaseIsRead(t *testing.T) {
	owners := []string{"a"}
	if diff := cmp.Diff(Packages{
		"/lib": {Owners: owners}, "/usr/lib/a": {Sum: "44", Owners: owners},
		"/etc/a/my file": {Sum: "11111111111111111111111111111111", Setting: true, Owners: owners},
		"/etc/a/old":     {Sum: "22222222222222222222222222222222", Setting: true},
	}, read(t, "/lib\n/lib/a\n/etc/a/my file\n", "44  lib/a\n", status)); diff != "" {
		t.Error(diff)
	}
}

func FuzzPackageDatabases(f *testing.F) {
	f.Add("/.\n/../a\n1\t55\tb\t/etc/b\n", "44  lib/a\n", status)
	f.Fuzz(func(t *testing.T, list, sums, status string) {
		for name := range read(t, list, sums, status) {
			if !path.IsAbs(name) || path.Clean(name) != name {
				t.Errorf("%q is no clean path below the root", name)
			}
		}
	})
}
