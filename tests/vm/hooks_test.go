package vm_test

import (
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func exampleFiles(t *testing.T, example string) (files []vm.File) {
	tree := os.DirFS("../../examples/" + example + "/files")
	testenv.Check(t, fs.WalkDir(tree, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		info, err := d.Info()
		testenv.Check(t, err)
		data, err := fs.ReadFile(tree, path)
		files = append(files, vm.File{Path: path, Data: string(data), Mode: int64(info.Mode().Perm())})
		return err
	}))
	return files
}

func TestADatabaseFollowsItsUpgrades(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.SQLite)
	const hooks, sql = "usr/lib/osupgrade/hooks/", "sqlite3 /var/lib/ledger/ledger.db "
	// The service notes the schema that it finds, at each boot.
	service := vm.Unit("ledger.service", "multi-user.target", "[Service]\nType=oneshot\nExecStart=/usr/lib/ledger\n")
	service = append(service, vm.Script("usr/lib/ledger", ". /etc/os-release; mkdir -p /var/lib/ledger; echo $IMAGE_VERSION:$("+sql+"'PRAGMA user_version') >>/var/served; sync"))
	release := func(version string, files ...vm.File) vm.Release {
		return lab.Release(version, slices.Concat(exampleFiles(t, "database"), service, files)...)
	}
	second := vm.File{Path: "usr/share/ledger/migrations/002.sql", Data: "ALTER TABLE entries RENAME COLUMN note TO text;\n"}
	v1 := release("1")
	n := lab.Install(v1, vm.Options{Layout: "snapshot"})
	n.Boot()
	n.Run(sql + `"CREATE TABLE entries (note TEXT); INSERT INTO entries VALUES ('first'); PRAGMA user_version = 1"`)

	broken := release("2", second, vm.File{Path: "usr/share/ledger/migrations/003.sql", Data: "DROP TABLE missing;\n"})
	t.Log("a migration that fails halfway is undone, and no service sees it")
	n.Upgrade(broken)
	rebootInto(n, 2, 1)
	n.WantFailed(2, "checks")
	n.WantOutput(sql+"'SELECT note FROM entries'; sqlite3 /var/lib/ledger/given-up-2.db 'PRAGMA user_version'; cat /var/served", "first\n2\n1:0\n1:1")
	wantIn(t, n.Run("osupgrade history"), "first-boot.d/50-ledger", "no such table: missing")

	t.Log("the power goes in a confirmed hook, and systemd runs it again")
	v3 := release("3", second, vm.Script(hooks+"confirmed.d/60-hang", "echo confirmed >>/var/runs; sync\n"+
		"[ $(grep -c confirmed /var/runs) = 2 ] || { echo hanging in the hook >/dev/ttyS0; sleep 1000; }"))
	n.Upgrade(v3)
	n.Send("systemctl reboot")
	n.Console.Expect("hanging in the hook")
	n.PowerCut()
	n.PowerOn()
	n.WaitUp()
	n.WantVersion(v3)
	n.Eventually("! systemctl is-active osupgrade-confirmed-hooks.service")
	n.WantOutput("cat /var/runs", "confirmed\nconfirmed")
	n.WantOutput(sql+"'SELECT text FROM entries'; ls /var/lib/ledger | grep before", "first\nbefore-3.sql\nbefore-3.sql.migrated")

	t.Log("a rollback restores the dump")
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	n.WantOutput(sql+"'SELECT note FROM entries'; cat /var/served", "first\n1:0\n1:1\n3:2\n3:2\n1:1")
	wantIn(t, n.Run("journalctl -t osupgrade-hook -o cat"), "dumped the ledger of 1", "restored the ledger of 1, and kept that of 3")
	n.WantOutput("systemctl is-system-running", "running")
}
