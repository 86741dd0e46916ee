package vm_test

import (
	_ "embed"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

//go:embed testdata/put-to-work
var putToWork []byte

func startWorkingServer(t *testing.T) (*vm.Lab, *vm.Server) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.WorkingServer)
	s := lab.StartServer(vm.OnePartition)
	s.Run(fmt.Sprintf("echo %s | base64 -d | sh", base64.StdEncoding.EncodeToString(putToWork)))
	wantAtWork(s, "first")
	return lab, s
}

// probeFirewall connects from another network namespace. Its exit code is 124 if the packets are dropped.
const probeFirewall = `ip netns add outside && ip link add inside type veth peer name outside netns outside && ip address add 192.0.2.1/24 dev inside && ip link set inside up &&
	ip -n outside address add 192.0.2.2/24 dev outside && ip -n outside link set outside up &&
	for port in 80 8099; do ip netns exec outside timeout 8 bash -c ": </dev/tcp/192.0.2.1/$port"; echo $port $?; done; ip netns delete outside`

// wantAtWork checks all that the server is there for.
func wantAtWork(s *vm.Server, rows ...string) {
	s.Eventually("ss -ltn | grep :8099")
	s.WantOutput("cd /; runuser -u postgres -- psql -Atc 'select item from orders'", strings.Join(rows, "\n"))
	s.WantOutput(`bash -c 'exec 3<>/dev/tcp/127.0.0.1/80; printf "GET / HTTP/1.0\r\n\r\n" >&3; tail -1 <&3; cat </dev/tcp/127.0.0.1/8099'`, "the shop\nthe ledger")
	s.Eventually("test -s /run/lock/job-system -a -s /run/lock/job-user")
	s.WantOutput("cat /run/lock/job-system /run/lock/job-user /proc/sys/vm/swappiness", "ledger\nadmin\n7")
	s.WantOutput(probeFirewall, "80 0\n8099 124")
}

func received(t *testing.T, s *vm.Server) int {
	bytes, err := strconv.Atoi(s.Run("cat /sys/class/net/eth0/statistics/rx_bytes"))
	testenv.Check(t, err)
	return bytes
}

func unwrapped(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestAWorkingServerIsAdoptedWhole(t *testing.T) {
	lab, s := startWorkingServer(t)
	first, second := forServers(lab, "1.0.0"), forServers(lab, "2.0.0")

	t.Log("with no flags it is refused, and nothing is written")
	const listing = `find / -xdev \( -path /var/log -o -path /var/lib/systemd -o -path /var/lib/postgresql -o -path /tmp \) -prune -o -type d -print -o -printf '%p %s %T@\n' | sort`
	s.Run(listing + " >/run/before")
	plan := s.WantExit(2, "osupgrade adopt --yes --reboot "+first.Name).Stdout
	t.Log("\n" + plan)
	s.WantOutput(listing+" | diff /run/before -", "")
	wantIn(t, unwrapped(plan), "MiB) is used by postgresql@15-main.service", "is used by nginx.service", "is used by ledger.service", "/var/lib/forgotten (5 B)")
	lines := strings.Split(strings.TrimSpace(plan), "\n")
	if len(lines) > 23 {
		t.Errorf("the plan has %d lines, and does not fit a screen", len(lines))
	}

	t.Log("the printed command adopts it")
	s.RebootWith(lines[len(lines)-1], 2)
	s.WantVersion(first)
	wantAtWork(s, "first")
	s.Run("test -e /etc/ssl/certs/shop.pem && ! test -e /run/osupgrade/machine/root/var/cache/osupgrade-adopt && osupgrade doctor")
	changes := s.Run("osupgrade diff --local")
	t.Log("\n" + changes)
	for _, imagesToMake := range []string{"pam.d", "nsswitch.conf", "/etc/apt", "/etc/profile"} {
		if strings.Contains(changes, imagesToMake) {
			t.Errorf("%s counts as the node's own", imagesToMake)
		}
	}

	t.Log("it goes on working after an upgrade, second thoughts and --finish")
	s.Run(`cd /; runuser -u postgres -- psql -c "insert into orders values ('second')"`)
	s.RebootWith("osupgrade upgrade --reboot "+second.Name, 3)
	s.WantVersion(second)
	wantAtWork(s, "first", "second")
	s.Run("osupgrade adopt --yes --carry /var/lib/forgotten --share /var/lib/db")
	s.RebootWith("osupgrade adopt --finish --yes --reboot", 3)
	wantAtWork(s, "first", "second")
	s.WantOutput("stat -c %U /var/lib/forgotten /var/lib/db; cat /var/lib/forgotten/table /var/lib/db/table; osupgrade doctor >&2", "db\ndb\nrows\nrows")
}

func TestAWorkingServerIsNotGivenToAnImageThatCannotDoItsWork(t *testing.T) {
	lab, s := startWorkingServer(t)
	adopt := func(r vm.Release) string {
		return "osupgrade adopt --yes --carry /var/lib/postgresql --share /var/www --carry /opt/ledger " + r.Name
	}

	t.Log("the plan refuses PostgreSQL 17, and an image that lets nobody in")
	lab.UseRoot(debian.Postgres13)
	refusal := s.WantExit(3, adopt(forServers(lab, "13"))).Stdout
	t.Log("\n" + refusal)
	wantIn(t, unwrapped(refusal), "the image has no /usr/lib/postgresql/15/bin/postgres", "nginx.service listens on port 80", "cron jobs", "WITHOUT the firewall")
	lab.UseRoot(debian.WorkingServer)
	broken := forServers(lab, "1.0.0", vm.Script("usr/lib/postgresql/15/bin/postgres", "exit 1"))
	shut := forServers(lab, "1.0.1", vm.File{Path: "etc/ssh/sshd_config.d/hardening.conf", Data: "AllowGroups operators\n"})
	wantIn(t, s.WantExit(3, adopt(shut)+" --dry-run").Stderr, "no-login")

	t.Log("only a boot shows that this image's PostgreSQL does not start")
	before := received(t, s)
	s.Run(adopt(broken))
	if fetched := received(t, s) - before; fetched > 1<<20 {
		t.Errorf("after a dry run, the adoption fetched %d bytes", fetched)
	}
	s.RebootWith("systemctl reboot", 2, vm.OldSystem)
	s.WantFailed(2, "checks")
	wantIn(t, s.Run("osupgrade history"), "postgresql@15-main.service")
	wantAtWork(s, "first")

	t.Log("only a boot shows that this image expires the administrator's account")
	s.RebootWith(adopt(forServers(lab, "1.0.2", vm.Unit("expire.service", "multi-user.target", "[Unit]\nBefore=ssh.service\n[Service]\nType=oneshot\nExecStart=usermod -e 1 admin\n")...))+" --reboot", 3, vm.OldSystem)
	s.WantFailed(3, "checks")
	wantIn(t, s.SSH("sudo osupgrade history"), "login")

	t.Log("the copy is made when the database has stopped, and the image's layer is still there")
	good := forServers(lab, "1.0.3")
	s.Run(adopt(good))
	if fetched := received(t, s); fetched > 1<<20 {
		t.Errorf("after a failed trial, the adoption fetched %d bytes", fetched)
	}
	s.Run(`cd /; runuser -u postgres -- psql -c "insert into orders values ('after the plan')"`)
	s.RebootWith("systemctl reboot", 4)
	s.WantVersion(good)
	wantAtWork(s, "first", "after the plan")
	s.Run("! mountpoint /var/lib/postgresql && osupgrade status | grep merge-")
}
