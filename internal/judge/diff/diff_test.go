package diff

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func holding(path, content string) fstest.MapFS { return fstest.MapFS{path: {Data: []byte(content)}} }

func compareTrees(t *testing.T, from, to fs.FS) api.Diff {
	t.Helper()
	read := func(version string, tree fs.FS) System {
		files := func() ([]fileindex.Entry, error) { return []fileindex.Entry{{Path: version}}, nil }
		s, err := Read(api.System{Version: version}, tree, files, t.TempDir())
		testenv.Check(t, err)
		return s
	}
	d, err := Compare(read("old", from), read("new", to), false)
	testenv.Check(t, err)
	return d
}

func wantPackages(t *testing.T, d api.Diff, manager string, want ...string) {
	t.Helper()
	var got []string
	for _, c := range d.Packages {
		got = append(got, strings.Join(strings.Fields(fmt.Sprint(c.Kind, " ", c.Name, " ", c.Arch, " ", c.From, " ", c.To)), " "))
	}
	if !slices.Equal(got, want) || d.PackageManager != manager || d.Files != nil {
		t.Errorf("want %s with %q, got %q in %+v", manager, want, got, d)
	}
}

func TestDpkg(t *testing.T) {
	entry := func(name, arch, version, status string) string {
		return fmt.Sprintf("Package: %s\nStatus: %s\nArchitecture: %s\nVersion: %s\nDescription: x\n Version: 9\n .\n Package: no\n\n", name, status, arch, version)
	}
	const ok = "install ok installed"
	from := entry("libc6", "amd64", "2.36-9", ok) + entry("libc6", "i386", "2.36-9", ok) + entry("gone", "all", "1", ok) +
		entry("data", "amd64", "1.0-1", ok) + entry("vim", "amd64", "2:9.0", "hold ok installed") + entry("same", "all", "1", ok)
	to := entry("libc6", "amd64", "2.36-9+deb12u1", ok) + entry("gone", "all", "1", "deinstall ok config-files") + entry("same", "all", "0:1", ok) +
		entry("data", "all", "1.0~rc1-1", ok) + entry("vim", "amd64", "2:9.0", ok) + "Package: purged\nStatus: purge ok not-installed\n\n" + "package: new\nversion: 3"
	d := compareTrees(t, holding("var/lib/dpkg/status", from), holding("var/lib/dpkg/status", to))
	wantPackages(t, d, "dpkg", "downgraded data all 1.0-1 1.0~rc1-1", "removed gone all 1",
		"upgraded libc6 amd64 2.36-9 2.36-9+deb12u1", "removed libc6 i386 2.36-9", "added new 3")
	if want := "1 package upgraded, 1 downgraded, 1 added, 2 removed"; d.Summary != want {
		t.Errorf("the summary is %q", d.Summary)
	}
}

func TestDpkgAgreesWithDpkgQuery(t *testing.T) {
	listed := testenv.Run(t, "dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package} ${Architecture} ${Version}\n")
	var want, got []string
	for line := range strings.Lines(listed) {
		if status, rest, _ := strings.Cut(strings.TrimSpace(line), " "); status != "config-files" && status != "not-installed" {
			want = append(want, rest)
		}
	}
	db, err := readDatabase(source{tree: os.DirFS("/")})
	testenv.Check(t, err)
	for _, p := range db.packages {
		got = append(got, p.name+" "+p.arch+" "+p.version)
	}
	if slices.Sort(want); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("got %d packages, and dpkg-query %d", len(got), len(want))
	}
}

func TestAPKAndPacman(t *testing.T) {
	from := holding("lib/apk/db/installed", "C:Q1\nP:musl\nV:1.2.4-r2\nA:x86_64\np:so:libc\nF:lib\na:0:0:755\n\nP:old\nV:1-r0\nA:noarch\n")
	to := holding("usr/lib/apk/db/installed", "P:musl\nV:1.2.4-r10\nA:x86_64\n\n")
	to["var/lib/dpkg/status"] = &fstest.MapFile{}
	wantPackages(t, compareTrees(t, from, to), "apk", "upgraded musl x86_64 1.2.4-r2 1.2.4-r10", "removed old noarch 1-r0")

	from, to = holding("var/lib/pacman/local/linux-firmware-2-1/desc", ""), holding("usr/db/local/linux-firmware-1:1-1/desc", "")
	from["var/lib/pacman/local/ALPM_DB_VERSION"] = &fstest.MapFile{Data: []byte("9\n")}
	to["var/lib/pacman"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("/usr/db")}
	wantPackages(t, compareTrees(t, from, to), "pacman", "upgraded linux-firmware 2-1 1:1-1")
}

func TestFilesStandInForPackagesThatCannotBeCompared(t *testing.T) {
	debian := holding("var/lib/dpkg/status", "Package: a\nVersion: 1\n")
	for note, tree := range map[string]fstest.MapFS{
		"new has no database":         holding("var/lib/dpkg", "a file"),
		"the other of apk":            holding("lib/apk/db/installed", "P:a\nV:1\n"),
		"lacks a name or a version":   holding("var/lib/dpkg/status", "Package: a\nVersion: 1\n\nPackage: cut"),
		"longer than":                 holding("var/lib/dpkg/status", "Package: a\nVersion: "+strings.Repeat("1", 2000)),
		"more than 200000 packages":   holding("lib/apk/db/installed", strings.Repeat("P:a\nV:1\n\n", 300_000)),
		"it is not a regular file":    {"var/lib/dpkg/status": {Mode: fs.ModeNamedPipe}},
		"not named for a package":     holding("var/lib/pacman/local/nonsense/desc", ""),
		"Packages: the package datab": holding("var/lib/rpm/Packages", strings.Repeat("x", 4096)),
	} {
		if d := compareTrees(t, debian, tree); !strings.Contains(d.Note, note) || d.Summary != "1 file added, 1 removed" || len(d.Packages) > 0 {
			t.Errorf("want %q, got %+v", note, d)
		}
	}
}

func TestAHugeDatabaseIsNotRead(t *testing.T) {
	root := t.TempDir()
	status := filepath.Join(root, "var/lib/dpkg/status")
	testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(status), 0o755), os.WriteFile(status, nil, 0o644), os.Truncate(status, 1<<40)))
	if d := compareTrees(t, os.DirFS(root), os.DirFS(root)); !strings.Contains(d.Note, "past the limit") {
		t.Errorf("got %+v", d)
	}
}

type failingDisk struct{ fstest.MapFS }

func (failingDisk) Open(string) (fs.File, error) { return nil, syscall.EIO }

func TestAnUnreadableDatabaseIsNotAMissingOne(t *testing.T) {
	for _, path := range []string{"var/lib/dpkg/status", "var/lib/rpm/Packages"} {
		if _, err := Read(api.System{}, failingDisk{holding(path, "x")}, nil, t.TempDir()); !errors.Is(err, syscall.EIO) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestTheChangesTurnOneSetOfPackagesIntoTheOther(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	some := func() map[pkg]bool {
		set := map[pkg]bool{}
		for range random.IntN(12) {
			set[pkg{fmt.Sprint("p", random.IntN(3)), fmt.Sprint("arch", random.IntN(2)), fmt.Sprint(random.IntN(12), "-1")}] = true
		}
		return set
	}
	rpm := managers[1]
	for range 2000 {
		from, to := some(), some()
		for _, c := range comparePackages(database{rpm, slices.Collect(maps.Keys(from))}, database{rpm, slices.Collect(maps.Keys(to))}) {
			if c.From != "" && c.To != "" && (c.Kind == api.Upgraded) != (compareRPM(c.From, c.To) < 0) {
				t.Fatalf("%+v goes the other way", c)
			}
			if delete(from, pkg{c.Name, c.Arch, c.From}); c.To != "" {
				from[pkg{c.Name, c.Arch, c.To}] = true
			}
		}
		if !maps.Equal(from, to) {
			t.Fatalf("the changes lead to %v, and not to %v", from, to)
		}
	}
}

func FuzzTextDatabases(f *testing.F) {
	f.Add("Package: a\nStatus: install ok installed\nVersion: 1:2-3\n\nP:b\nV:1_p2-r3\n")
	f.Fuzz(func(t *testing.T, content string) {
		for _, path := range []string{"var/lib/dpkg/status", "lib/apk/db/installed"} {
			if d := compareTrees(t, holding(path, content), holding(path, content+"\n\n")); len(d.Packages) > 0 {
				t.Errorf("blank lines made a difference: %+v", d.Packages)
			}
		}
	})
}
