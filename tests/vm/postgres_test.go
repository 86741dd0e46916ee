package vm_test

import (
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func TestTheExamplesHooksUpgradePostgreSQL(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Postgres12)
	hooks := exampleFiles(t, "database")
	v1 := lab.Release("1", hooks...)
	lab.UseRoot(debian.Postgres13)
	// The hook calls this when the rows are copied, and the new cluster does not have its name yet.
	vacuumdb := lab.RootFile("usr/lib/postgresql/17/bin/vacuumdb")
	v2 := lab.Release("2", slices.Concat(hooks, []vm.File{
		{Path: vacuumdb.Path + ".real", Data: vacuumdb.Data, Mode: 0o755},
		vm.Script(vacuumdb.Path, `[ -e /var/tmp/cut ] || { touch /var/tmp/cut; sync; echo '<2>hanging in the copy' | systemd-cat; sleep 1000; }; exec $0.real "$@"`),
		{Path: "etc/systemd/journald.conf.d/console.conf", Data: "[Journal]\nForwardToConsole=yes\nMaxLevelConsole=crit\n"},
	})...)
	n := lab.Install(v1, vm.Options{Layout: "snapshot", Size: "6G"})
	n.Boot()
	sql := func(database, statement string) string {
		return `cd /; runuser -u postgres -- psql -XAtq -d ` + database + ` -c "` + statement + `"`
	}
	rows := sql("shop", "SELECT current_setting('server_version_num')::int / 10000, string_agg(item, ',' ORDER BY id) FROM orders")
	n.Run(sql("postgres", "CREATE ROLE clerk LOGIN PASSWORD 'secret'") + ` -c "CREATE DATABASE shop OWNER clerk" -c "ALTER SYSTEM SET work_mem = '7MB'"`)
	n.Run(sql("shop", "CREATE TABLE orders (id serial, item text); INSERT INTO orders (item) VALUES ('early')"))
	n.Run("echo 'local shop clerk scram-sha-256' >>/etc/postgresql/15/main/pg_hba.conf; echo 'max_connections = 42' >>/etc/postgresql/15/main/postgresql.conf")

	t.Log("a row is written after the arming, and the power goes then and during the copy")
	n.Upgrade(v2)
	n.Run(sql("shop", "INSERT INTO orders (item) VALUES ('armed')") + "; sync")
	n.PowerCut()
	n.PowerOn()
	n.Console.Expect("hanging in the copy")
	n.PowerCut()
	bootInto(n, 2)
	n.WantVersion(v2)
	n.WantOutput(rows, "17|early,armed")
	n.WantOutput(sql("postgres", "SELECT current_setting('work_mem'), current_setting('max_connections'), rolpassword LIKE 'SCRAM%' FROM pg_authid WHERE rolname = 'clerk'"), "7MB|42|t")
	n.WantOutput("grep -c clerk /etc/postgresql/17/main/pg_hba.conf; ls /var/lib/postgresql/17 /var/lib/postgresql-upgrade/2 | xargs",
		"1\n/var/lib/postgresql-upgrade/2: from to /var/lib/postgresql/17: main")

	t.Log("a rollback has the rows too, and keeps those that came later")
	n.Run(sql("shop", "INSERT INTO orders (item) VALUES ('after the upgrade')"))
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	n.WantOutput(rows, "15|early,armed")
	n.Run("grep -rq 'after the upgrade' /var/lib/postgresql/17/given-up-2/base && ! test -e /var/lib/postgresql/17/main")
	n.WantOutput("systemctl is-system-running", "running")

	t.Log("a release with the same major version saves nothing")
	lab.UseRoot(debian.Postgres12)
	n.Upgrade(lab.Release("3", hooks...))
	n.WantOutput("ls /var/lib/postgresql-upgrade", "")
}
