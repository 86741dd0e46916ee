package cli_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// mergeShared does offline what a boot does with the shared directories: any restore begins with that.
func mergeShared(d *rig.Disk, id int) {
	d.Write(partition.Data, fmt.Sprintf("deployments/%d/etc/scratch", id), "edited")
	d.Expect(0, "restored/restored", "restore", "/etc/scratch")
	for _, aside := range d.Status().SetAside {
		if aside.Cause == api.AsideRestore {
			d.Want(0, "prune", "--drop", aside.Name, "--yes")
		}
	}
}

func withScratch(t *testing.T, version string, files ...file) string {
	return release(t, version, append(files, file{Path: "etc/scratch"})...)
}

func wantData(t *testing.T, d *rig.Disk, pairs ...string) {
	t.Helper()
	d.Mount(partition.Data, func(dir string) {
		for i := 0; i < len(pairs); i += 2 {
			if got, err := os.ReadFile(dir + "/" + pairs[i]); string(got) != pairs[i+1] {
				t.Errorf("%s holds %q (%v), want %q", pairs[i], got, err, pairs[i+1])
			}
		}
	})
}

func TestRestoreSetsAsideAndCanBeUndone(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, withScratch(t, "1", file{Path: "etc/conf", Data: "a\nimage 1\n"}, file{Path: "opt/app/old", Data: "1"}, file{Path: "var/log/x", Data: "1"}), api.AB)
	mergeShared(d, 1)
	for name, text := range map[string]string{"deployments/1/etc/conf": "a\n\tmine\x1b\n", "state/opt/app/old": "mine", "state/var/log/x": "mine"} {
		d.Write(partition.Data, name, text)
	}
	d.Advance(withScratch(t, "2", file{Path: "etc/conf", Data: "a\nimage 2\n"}, file{Path: "opt/app", Dir: true}, file{Path: "var/log/x", Data: "2"}))
	if out := d.Run("diff", "--local", "/etc/conf").Want(t, 0); !strings.Contains(out.Stdout, " a\n-image 2\n+\tmine\\x1b\n") {
		t.Errorf("the two texts are shown as:\n%s", out.Stdout)
	}
	d.Run("diff", "--local").Want(t, 0, "osupgrade restore --keep-mine PATH --disk")
	d.Run("restore", "/etc/cnof").Want(t, 2, "spelling")
	d.Run("restore", "/", "--dry-run").Want(t, 0, "would take the image's /etc/conf", "would take the image's /opt/app/old", "nothing was changed")
	wantData(t, d, "deployments/2/etc/conf", "a\n\tmine\x1b\n", "state/opt/app/old", "mine")

	r := d.Expect(0, "restored/restored", "restore", "/")
	if len(r.Actions) != 2 || r.SetAside != "restore-2" {
		t.Errorf("got %+v", r)
	}
	wantData(t, d, "deployments/2/etc/conf", "a\nimage 2\n", "state/opt/app/old", "", "state/var/log/x", "mine", "set-aside/restore-2/files/opt/app/old", "mine")
	d.Run("status").Want(t, 0, "Set aside", "(paths: 2)")
	d.Run("history").Want(t, 0, "restored", "took the image's /opt/app/old")
	d.Run("doctor").Want(t, 0, "restore --dry-run --undo restore-2 --disk")
	d.Run("prune", "--drop", "restore-2").Want(t, 2, "/opt/app/old", "--yes")
	d.Run("prune", "--drop", "../deployments/2", "--yes").Want(t, 2, "nothing is set aside")
	d.Want(0, "prune", "--keep", "1")

	// The released program, which boots after a fallback, leaves it there.
	released := d.WithBinary(testenv.FirstRelease.Binary(t))
	released.Advance(withScratch(t, "3", file{Path: "etc/conf", Data: "a\nimage 2\n"}))
	d.Expect(0, "restored/put-back", "restore", "--undo")
	wantData(t, d, "deployments/3/etc/conf", "a\n\tmine\x1b\n", "state/opt/app/old", "mine")
	d.Run("diff", "--local").Want(t, 0, "changed /etc/conf HELD BACK")
	d.Expect(0, "unchanged/nothing-to-undo", "restore", "--undo")
}

func TestARealDatabaseIsNeitherMixedNorRestored(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "sqlite3")
	// The image's build has left a log that would put the seed's pages back.
	build := t.TempDir()
	testenv.Run(t, "sqlite3", build+"/app.db", "pragma journal_mode=wal", "create table t(n)", "insert into t values (0)", ".system cp "+build+"/app.db-wal "+build+"/stray")
	seed := file{Path: "var/lib/app/app.db", Data: read(t, build+"/app.db")}
	d := rig.Install(t, withScratch(t, "1", seed), api.AB)
	mergeShared(d, 1)
	query := func(sql ...string) (out string) {
		d.Mount(partition.Data, func(dir string) {
			out = testenv.Run(t, "sqlite3", append([]string{dir + "/state/var/lib/app/app.db"}, sql...)...)
		})
		return strings.TrimSpace(out)
	}
	query("insert into t select value from generate_series(1, 5000)")

	v2 := withScratch(t, "2", seed, file{Path: "var/lib/app/app.db-wal", Data: read(t, build+"/stray")})
	d.Run("upgrade", v2, "--dry-run").Want(t, 0, "Held back: nothing", "In use: /var/lib/app", "are from 1", "withheld: 1", `follow: ["/var/lib/app/app.db-wal"]`)
	d.Advance(v2)
	mergeShared(d, 2)
	d.Run("status").Want(t, 0, "In use: /var/lib/app", "are from 1")
	if out := d.Run("doctor").Want(t, 0); strings.Contains(out.Stdout, "held-back") {
		t.Errorf("doctor says:\n%s", out.Stdout)
	}
	for _, path := range []string{"/var/lib/app", "/var/lib/app/app.db", "/var/lib"} {
		d.Expect(2, "error/in-use", "restore", path)
	}
	if rows := query("select count(*) from t"); rows != "5001" {
		t.Fatalf("%s rows are left", rows)
	}
	// Each side leaves its last row in a log, as a killed application does.
	for i, path := range []string{"/var/lib/app", "/var/lib/app/app.db", "/var/lib/app/app.db-wal"} {
		query(".dbconfig no_ckpt_on_close on", "insert into t values (-1)")
		d.Expect(0, "restored/restored", "restore", path, "--yes")
		if rows := query("select count(*) from t"); rows != "1" {
			t.Errorf("%s: the image's database has %s rows", path, rows)
		}
		query(".dbconfig no_ckpt_on_close on", "insert into t values (-2)")
		d.Expect(0, "restored/put-back", "restore", "--undo", path)
		if rows := query("select count(*) from t where n <> -2"); rows != fmt.Sprint(5002+i) {
			t.Errorf("%s: %s rows are back", path, rows)
		}
		d.Run("status").Want(t, 0, "are from 1")
	}
}

func TestAnEtcThatWasRolledBackOfflineIsSetAside(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB, "--etc", tree(t, "password", "leaked"))
	d.Advance(release(t, "2"))
	d.Write(partition.Data, "deployments/2/etc/password", "rotated")
	d.Write(partition.Data, "deployments/2/etc/key", "only copy")
	d.Write(partition.Data, "deployments/2/etc/osupgrade/config.yaml", "{ the edit that broke the node")
	d.Want(0, "rollback")
	d.Advance(release(t, "3"))
	d.Run("status").Want(t, 0, "Set aside: the /etc of deployment 2")
	d.Run("restore", "--undo", "2", "--dry-run").Want(t, 0, "/etc/key", "/etc/password")
	wantData(t, d, "set-aside/2/etc/key", "only copy", "deployments/3/etc/password", "leaked")

	// What the node itself has replaced since is nothing to keep.
	d.Write(partition.Data, "deployments/3/etc/password", "rotated again")
	d.Advance(release(t, "4"))
	d.Want(0, "rollback")
	d.Write(partition.Data, "deployments/3/etc/password", "and again")
	d.Advance(release(t, "5"))
	if asides := d.Status().SetAside; len(asides) != 1 || asides[0].Cause != api.AsideGivenUp {
		t.Errorf("set aside are %v", asides)
	}
	d.Expect(0, "restored/put-back", "restore", "--undo", "2")
	wantData(t, d, "deployments/5/etc/key", "only copy", "deployments/5/etc/password", "rotated", "set-aside/5/etc/password", "and again")
}

func TestTheNodesFilesOutlastAnImageWithTheSameBytes(t *testing.T) {
	t.Parallel()
	const keys = "root/.ssh/authorized_keys"
	sshd, token := file{Path: "etc/sshd_config", Data: "no passwords"}, file{Path: "etc/token", Mode: 0o600}
	d := rig.Install(t, withScratch(t, "1", sshd, token), api.AB, "--etc", tree(t, "sshd_config", sshd.Data))
	mergeShared(d, 1)
	d.Write(partition.Data, "state/"+keys, "key")
	d.Write(partition.Data, "deployments/1/etc/token", "secret")
	sshd.Data, token.Mode = "passwords", 0o644
	d.Advance(withScratch(t, "2", sshd, token, file{Path: keys, Data: "key"}))
	mergeShared(d, 2)
	d.Run("diff", "--local").Want(t, 0, "/etc/sshd_config HELD BACK", "/etc/token HELD BACK: the image has another owner or wider permissions")
	d.Mount(partition.Data, func(dir string) {
		if got := testenv.Run(t, "sh", "-c", `cd "$0"; stat -c %a token; cat sshd_config`, dir+"/deployments/2/etc"); got != "600\nno passwords" {
			t.Errorf("the node has %q", got)
		}
	})
	d.Want(0, "rollback")
	mergeShared(d, 1)
	wantData(t, d, "state/"+keys, "key")
}

func TestOddFilesInEtcWorkOrAreRefusedFirst(t *testing.T) {
	t.Parallel()
	long := strings.Repeat(strings.Repeat("d", 200)+"/", 20) + strings.Repeat("f", 65)
	d := rig.Install(t, release(t, "1"), api.AB)
	d.Mount(partition.Data, func(dir string) {
		testenv.Run(t, "sh", "-ec", `cd "$0"; mkdir -p "${1%/*}"; echo mine > "$1"; truncate -s 2G sparse`, dir+"/deployments/1/etc", long)
	})
	shipped := file{Path: "etc/" + strings.ReplaceAll(long, "d", "i"), Data: "image\n"}
	d.Want(0, "upgrade", release(t, "2", shipped), "--dry-run")
	d.Advance(release(t, "2", shipped))
	d.Mount(partition.Data, func(dir string) {
		got := testenv.Run(t, "sh", "-ec", `cd "$0"; cat "$1" "$2"; stat -c %s sparse; rm sparse; echo edit > "$2"`, dir+"/deployments/2/etc", long, shipped.Path[4:])
		if got != "mine\nimage\n2147483648\n" {
			t.Errorf("the node has %q", got)
		}
	})
	d.Expect(0, "restored/restored", "restore", "/etc")
	d.Expect(0, "restored/put-back", "restore", "--undo")
	d.Run("doctor").Want(t, 0)
	d.Run("reset").Want(t, 2, "--yes")

	d.Expect(1, "error/data-full", "upgrade", release(t, "3", file{Path: "etc/sparse", Data: "x", Hole: 2 << 30}))
	d.WantState("*2:good 1:good")
}
