package vm_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// advisedCommand finds our commands in a remedy, with their flags and the names that those take.
var advisedCommand = regexp.MustCompile(`osupgrade [a-z-]+( --[a-z-]+( (\S*\d+|/\S+))?)*`)

// followDoctor runs each command that doctor advises, as it is printed.
func followDoctor(t *testing.T, n *vm.Node) (commands []string) {
	t.Helper()
	var doctor struct{ Findings []api.Finding }
	testenv.Check(t, json.Unmarshal([]byte(n.Run("osupgrade doctor --json")), &doctor))
	for _, f := range doctor.Findings {
		for _, command := range advisedCommand.FindAllString(f.Remedy, -1) {
			t.Logf("%s: %s\n%s", f.Message, command, n.Run(command))
			commands = append(commands, command)
		}
	}
	return commands
}

func TestPostgreSQLOutlastsARebuildAFailedTrialAndARollback(t *testing.T) {
	vm.Long(t)
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops\n"
	lab := vm.NewLab(t, debian.Postgres13)
	v1 := lab.Release("1")
	n := lab.Install(v1, vm.Options{Size: "6G", Etc: []vm.File{{Path: "osupgrade/config.d/50-slow.yaml", Data: "health:\n  timeout: 10m\n"}}})
	lab.UseRoot(debian.Postgres13Rebuilt)
	conf := lab.RootFile("etc/postgresql/17/main/postgresql.conf")
	conf.Data += "work_mem = 8MB\n"
	v2 := lab.Release("2", conf)
	broken := vm.File{Path: "usr/lib/systemd/system/postgresql@.service.d/broken.conf", Data: "[Service]\nExecStartPost=/bin/false\n"}
	v3 := lab.Release("3", conf, broken, vm.File{Path: "root/.ssh/authorized_keys", Data: key, Mode: 0o600},
		vm.Script("usr/lib/osupgrade/health.d/postgres", "systemctl is-active postgresql@17-main"))

	sql := func(query string) string {
		n.Eventually("pg_isready")
		return n.Run(`cd /; runuser -u postgres -- psql -qAtc "` + query + `"`)
	}
	const checksum = "select count(*), md5(string_agg(note, '' order by id)), (select system_identifier from pg_control_system()) from orders"
	var sum string
	write := func() {
		sql("insert into orders(note) select md5(random()::text) from generate_series(1, 5000)")
		sum = sql(checksum)
	}
	wantIntact := func(release vm.Release) []string {
		t.Helper()
		n.WantVersion(release)
		advised := followDoctor(t, n)
		if got := sql(checksum); got != sum {
			t.Fatalf("on %s the table is %s, and was %s", release.Version, got, sum)
		}
		n.WantOutput("cat /root/.ssh/authorized_keys", strings.TrimSpace(key))
		write()
		return advised
	}

	n.Boot()
	sql("create table orders(id serial primary key, note text)")
	write()
	n.Run("echo 'max_connections = 50' >> /" + conf.Path + "; umask 077; mkdir -p /root/.ssh; echo '" + strings.TrimSpace(key) + "' > /root/.ssh/authorized_keys")

	t.Log("a rebuilt image has another empty cluster")
	rebootInto(n, n.Upgrade(v2))
	if advised := wantIntact(v2); len(advised) == 0 {
		t.Error("doctor does not name the postgresql.conf that is held back")
	}
	wantIn(t, n.Run("osupgrade diff --local | grep postgresql"), "postgresql.conf  HELD BACK", "in-use  /var/lib/postgresql  ")
	n.WantExit(1, "osupgrade diff --local | grep /var/lib/postgresql/")
	wantIn(t, n.WantExit(2, "osupgrade restore /var/lib/postgresql/17/main/global/pg_control").Stderr, "application's data")
	n.Run("osupgrade restore /" + conf.Path)
	wantIntact(v2)
	n.Run("osupgrade restore --undo && grep -q 'max_connections = 50' /" + conf.Path)

	t.Log("a rollback")
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	wantIntact(v1)

	t.Log("a failed trial, of an image that ships the node's key")
	n.Run("echo 'health: {timeout: 2m}' > /etc/osupgrade/config.d/50-slow.yaml")
	id := n.Upgrade(v3)
	n.Console.Skip()
	n.Send("systemctl reboot")
	n.WantBoots(id, 1)
	n.WaitUp()
	n.WantFailed(id, "checks")
	wantIntact(v1)
	t.Log(n.Run("osupgrade prune; osupgrade status"))
	wantIntact(v1)
	n.WantOutput("cd /; runuser -u postgres -- /usr/lib/postgresql/17/bin/pg_amcheck --install-missing --heapallindexed postgres && echo sound", "sound")
}
