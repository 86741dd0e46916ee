package health

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// process starts a real one in dir that holds the files, and gives it to a unit as its main process.
func process(t *testing.T, dir string, files ...*os.File) (c change, stop func()) {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	cmd.Dir, cmd.ExtraFiles = dir, files
	testenv.Check(t, cmd.Start())
	for _, f := range files {
		testenv.Check(t, f.Close())
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(stop)
	return func(u *unit) { u.mainPID = cmd.Process.Pid }, stop
}

// listen takes the first free port from the given one up.
func listen(t *testing.T, from int) (*os.File, int) {
	t.Helper()
	for port := from; ; port++ {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err != nil && port < from+100 {
			continue
		}
		testenv.Check(t, err)
		f, err := l.File()
		testenv.Check(t, err)
		testenv.Check(t, l.Close())
		return f, port
	}
}

// dataRoot gives a directory that stands in for /var/lib.
func dataRoot(t *testing.T) string {
	t.Helper()
	dir, places, parents := t.TempDir(), notData, commonParents
	notData, commonParents = nil, append(slices.Clone(parents), dir)
	t.Cleanup(func() { notData, commonParents = places, parents })
	return dir
}

func create(t *testing.T, path string) *os.File {
	t.Helper()
	testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	f, err := os.Create(path)
	testenv.Check(t, err)
	return f
}

func TestPorts(t *testing.T) {
	fixed, port := listen(t, 21000)
	random, _ := listen(t, 40000)
	late, _ := listen(t, 22000)
	server, stop := process(t, "/", fixed, random)
	var job unit
	start, _ := process(t, "/", late)
	start(&job)
	us := system(enabled("web.service", server, func(u *unit) { u.cgroup, u.activeFor = "/web", sinceBoot() }))
	us.processes = func() (map[string][]procfs.Proc, error) {
		p, err := procfs.NewProc(job.mainPID)
		return map[string][]procfs.Proc{"/web": {p}}, err
	}
	before := armed(t, us)
	if got := linesOf(before.Duties[portsDuty]); !slices.Equal(got, []string{fmt.Sprint("port:", port)}) {
		t.Fatalf("noted %q", got)
	}
	missing := func(loaded ...unit) []Miss {
		misses, err := missingPorts(t.Context(), system(loaded...), before)
		testenv.Check(t, err)
		return misses
	}
	if got := missing(enabled("web.service", disabled)); len(got) > 0 {
		t.Errorf("another process listens, and yet: %+v", got)
	}
	stop()
	for name, tc := range map[string]struct {
		loaded        []unit
		broken, final bool
	}{
		"runs, and may yet listen": {loaded: []unit{enabled("web.service")}, broken: true},
		"disabled":                 {loaded: []unit{enabled("web.service", disabled)}, broken: true, final: true},
		"a new service may listen": {loaded: []unit{enabled("web.service", disabled), enabled("new.service")}, broken: true},
		"masked":                   {loaded: []unit{enabled("web.service", load("masked"))}},
		"removed":                  {},
	} {
		if got := missing(tc.loaded...); (len(got) > 0) != tc.broken || tc.broken && got[0].Final != tc.final {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestDataInUse(t *testing.T) {
	root := dataRoot(t)
	for name, tc := range map[string]struct {
		// The old service has the file before open, and the new one the file after.
		before, after, idle string
		service             string
		takesPort, unnoted  bool
		migrated            string
		broken              bool
	}{
		"the same data":                 {before: "db/15/main/wal", after: "db/15/main/wal"},
		"opened late":                   {before: "db/15/main/wal"},
		"a new version's copy":          {before: "db/15/main/wal", after: "db/17/main/other", broken: true},
		"a copy from an earlier trial":  {before: "db/v1/wal", after: "db/v2/wal", idle: "db/v2/wal", broken: true},
		"another instance's copy":       {before: "db/15/main/wal", after: "db/17/main/wal", service: "db@17.service", broken: true},
		"armed by an older release":     {before: "db/15/main/wal", after: "db/17/main/wal", service: "db@17.service", unnoted: true, broken: true},
		"the port's new holder's copy":  {before: "my/ibdata", after: "maria/x/ibdata", service: "maria.service", takesPort: true, broken: true},
		"renamed, with the same data":   {before: "my/ibdata", after: "my/ibdata", service: "maria.service", takesPort: true},
		"a stranger's":                  {before: "my/ibdata", after: "maria/x/ibdata", service: "maria.service"},
		"moved to a new name":           {before: "app/data/db", after: "app/store/db", broken: true},
		"migrated":                      {before: "db/15/main/wal", after: "db/17/main/wal", migrated: "db/15/"},
		"something else was migrated":   {before: "db/15/main/wal", after: "db/17/main/wal", migrated: "db/1", broken: true},
		"other files first":             {before: "app/db/rows", after: "app/queue/jobs"},
		"a directory for each run":      {before: "app/run-1234/db", after: "app/run-5678/db"},
		"a directory for each day":      {before: "app/2031-01-01/db", after: "app/2031-01-02/db"},
		"a directory for each customer": {before: "app/alice/db", after: "app/bob/db", idle: "app/bob/db"},
		"temporary files":               {before: "app/tmp.aBc/db", after: "app/tmp.xYz/db"},
	} {
		testenv.Check(t, os.RemoveAll(root))
		if tc.idle != "" {
			testenv.Check(t, create(t, root+"/"+tc.idle).Close())
		}
		socket, port := listen(t, 23000)
		old, stop := process(t, "/", socket, create(t, root+"/"+tc.before))
		before := armed(t, system(enabled("db@15.service", old)))
		stop()
		if tc.unnoted {
			before = state.Arming{Services: before.Services}
		}
		// A file's time comes from a clock that lags by a tick.
		time.Sleep(20 * time.Millisecond)

		var files []*os.File
		if tc.after != "" {
			files = append(files, create(t, root+"/"+tc.after))
		}
		if tc.takesPort {
			socket, _ = listen(t, port)
			files = append(files, socket)
		}
		current, stop := process(t, "/", files...)
		var migrated dirList
		if tc.migrated != "" {
			migrated = parseDirList("\ufeff\r\n" + root + "/" + tc.migrated + "\r\n")
		}
		got, err := system(enabled(cmp.Or(tc.service, "db@15.service"), current)).abandonedData(before, migrated)
		testenv.Check(t, err)
		stop()
		if (len(got) > 0) != tc.broken || tc.broken && (!got[0].Final || !strings.Contains(got[0].Problem, filepath.Dir(tc.before)+": a migration is needed")) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAServerThatWorksInItsDataHasOneLine(t *testing.T) {
	root := dataRoot(t)
	dir := root + "/db/15/main"
	readOnly, err := os.Open(create(t, root+"/settings/file").Name())
	testenv.Check(t, err)
	server, _ := process(t, dir, create(t, dir+"/base/5/rows"), create(t, dir+"/wal/a"), create(t, root+"/out/server.log"), readOnly)
	if got := linesOf(armed(t, system(enabled("db.service", server))).Duties[dataDuty]); !slices.Equal(got, []string{Line("data", dir)}) {
		t.Errorf("noted %q", got)
	}
}

func FuzzParseDirList(f *testing.F) {
	f.Add("\ufeff/var/lib/db/\r\n\nrelative\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, dir := range parseDirList(text) {
			if !filepath.IsAbs(dir) || strings.Contains(dir, "\n") {
				t.Errorf("got %q", dir)
			}
		}
	})
}
