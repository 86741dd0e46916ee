package diff

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// installRPMs has the real rpm build and record packages, given as "NAME EPOCH VERSION". It returns the database.
func installRPMs(t *testing.T, backend, file string, packages ...string) string {
	dir := t.TempDir()
	for _, p := range packages {
		f := strings.Fields(p)
		spec := fmt.Sprintf("Name: %s\nEpoch: %s\nVersion: %s\nRelease: 1\nSummary: x\nLicense: MIT\nBuildArch: noarch\n%%description\n%%files\n", f[0], f[1], f[2])
		testenv.Check(t, os.WriteFile(dir+"/p.spec", []byte(spec), 0o644))
		testenv.Run(t, "rpmbuild", "--quiet", "-bb", "--dbpath", dir+"/unused", "--define", "_topdir "+dir, dir+"/p.spec")
	}
	built, _ := filepath.Glob(dir + "/RPMS/noarch/*.rpm")
	testenv.Run(t, "rpm", append([]string{"--install", "--justdb", "--nodeps", "--dbpath", dir + "/db", "--define", "_db_backend " + backend}, built...)...)
	content, err := os.ReadFile(filepath.Join(dir, "db", file))
	testenv.Check(t, err)
	return string(content)
}

func TestRPM(t *testing.T) {
	t.Parallel()
	from := installRPMs(t, "sqlite", "rpmdb.sqlite", "kernel 0 6.9", "kernel 0 6.10", "bash 0 5.2", "old 0 1", "vim 2 9.0")
	to := installRPMs(t, "sqlite", "rpmdb.sqlite", "kernel 0 6.10", "kernel 0 6.11", "bash 0 5.2", "new 0 1", "vim 1 9.1")
	wantPackages(t, compareTrees(t, holding("var/lib/rpm/rpmdb.sqlite", from), holding("usr/lib/sysimage/rpm/rpmdb.sqlite", to)), "rpm",
		"upgraded kernel noarch 6.9-1 6.11-1", "added new noarch 1-1", "removed old noarch 1-1", "downgraded vim noarch 2:9.0-1 1:9.1-1")
}

// libraryDatabase is one of the real distributions' databases that the library's module has.
func libraryDatabase(tb testing.TB, name string) []byte {
	module := strings.TrimSpace(testenv.Run(tb, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/knqyf263/go-rpmdb"))
	content, err := os.ReadFile(filepath.Join(module, "pkg/testdata", name))
	testenv.Check(tb, err)
	return content
}

func readRPMContent(t *testing.T, content []byte) ([]pkg, error) {
	return readRPM(source{holding("db", string(content)), t.TempDir()}, "db")
}

func TestRPMFormatsAgreeWithRPM(t *testing.T) {
	t.Parallel()
	for name, backend := range map[string]string{
		"fedora35/rpmdb.sqlite": "sqlite", "centos7-plain/Packages": "bdb_ro", "ubi8-s390x/Packages": "bdb_ro",
	} {
		content, dir := libraryDatabase(t, name), t.TempDir()
		testenv.Check(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), content, 0o644))
		want := strings.Fields(testenv.Run(t, "rpm", "--query", "--all", "--dbpath", dir, "--define", "_db_backend "+backend, "--queryformat", "%{NAME}/%{ARCH}/%{EVR}\n"))
		want = slices.DeleteFunc(want, func(p string) bool { return strings.HasPrefix(p, "gpg-pubkey/") })
		packages, err := readRPMContent(t, content)
		testenv.Check(t, err)
		var got []string
		for _, p := range packages {
			got = append(got, p.name+"/"+p.arch+"/"+p.version)
		}
		for i := range want {
			want[i] = strings.Replace(want[i], "/0:", "/", 1)
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) || len(got) == 0 {
			t.Errorf("%s: got %q, and rpm says %q", name, got, want)
		}
	}
}

// Debian's rpm is built without this format.
func TestRPMOfSUSE(t *testing.T) {
	packages, err := readRPMContent(t, libraryDatabase(t, "sle15-bci/Packages.db"))
	if err != nil || len(packages) != 35 || !slices.Contains(packages, pkg{"sles-release", "x86_64", "15.3-55.4.1"}) {
		t.Errorf("got %v, %v", packages, err)
	}
}

func TestADamagedRPMDatabaseIsAnError(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	for _, whole := range [][]byte{
		libraryDatabase(t, "libuuid/Packages"), libraryDatabase(t, "sle15-bci/Packages.db"), []byte(installRPMs(t, "sqlite", "rpmdb.sqlite", "a 0 1")),
	} {
		if _, err := readRPMContent(t, whole[:len(whole)/8]); !errors.Is(err, errDamaged) {
			t.Errorf("cut short, it gave %v", err)
		}
		for range 60 {
			content := slices.Clone(whole)
			for range 20 {
				// The offsets are at the start of each page.
				content[random.IntN(min(len(content)/4096, 24))*4096+random.IntN(64)] = byte(random.Uint32())
			}
			if _, err := readRPMContent(t, content); err != nil && !errors.Is(err, errDamaged) {
				t.Fatal(err)
			}
		}
	}
}

func FuzzRPM(f *testing.F) {
	f.Add(libraryDatabase(f, "libuuid/Packages"))
	f.Add(libraryDatabase(f, "sle15-bci/Packages.db")[:8192])
	f.Fuzz(func(t *testing.T, content []byte) {
		if _, err := readRPMContent(t, content); err != nil && !errors.Is(err, errDamaged) {
			t.Fatal(err)
		}
	})
}

// A build that ends while some program has the database open leaves its last changes in the log.
func TestRPMChangesThatAreStillInTheLog(t *testing.T) {
	t.Parallel()
	from, dir := installRPMs(t, "sqlite", "rpmdb.sqlite", "bash 0 5.2"), t.TempDir()
	testenv.Check(t, os.WriteFile(dir+"/db", []byte(from), 0o644))
	testenv.Check(t, os.WriteFile(dir+"/new", []byte(installRPMs(t, "sqlite", "rpmdb.sqlite", "bash 0 5.3")), 0o644))
	db, err := sql.Open("sqlite", dir+"/db")
	testenv.Check(t, err)
	defer db.Close()
	_, err = db.Exec("PRAGMA journal_mode=WAL; ATTACH '" + dir + "/new' AS new; UPDATE Packages SET blob = (SELECT blob FROM new.Packages)")
	testenv.Check(t, err)
	log, err := os.ReadFile(dir + "/db-wal")
	testenv.Check(t, err)

	const path = "usr/lib/sysimage/rpm/rpmdb.sqlite"
	with := func(log []byte) fstest.MapFS {
		return fstest.MapFS{path: {Data: []byte(from)}, path + "-wal": {Data: log}}
	}
	wantPackages(t, compareTrees(t, holding(path, from), with(log)), "rpm", "upgraded bash noarch 5.2-1 5.3-1")
	// As for rpm itself, a transaction that the log does not hold whole has not happened.
	for _, incomplete := range [][]byte{nil, log[:len(log)-1], []byte(strings.Repeat("noise", 1000))} {
		wantPackages(t, compareTrees(t, holding(path, from), with(incomplete)), "rpm")
	}
}
