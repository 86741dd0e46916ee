package vm_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// server listens on the port in its first argument. It keeps the file in its second open, from
// the moment at which the file in its third exists.
var server = vm.File{Path: "usr/bin/server", Mode: 0o755, Data: `#!/usr/bin/perl
my ($port, $data, $signal) = @ARGV;
socket(S, 2, 1, 0) && bind(S, pack("Snx12", 2, $port)) && listen(S, 1) or die $!;
sleep 1 while $signal && !-e $signal;
if ($data) { system("mkdir", "-p", $data =~ s,/[^/]*$,,r); open(D, ">>", $data) or die $! }
sleep;
`}

func TestATrialIsHeldToWhatTheNodeDid(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	const oneshotThat = "Type=oneshot\nExecStart="
	release := func(version string, bodies map[string]string, files ...vm.File) vm.Release {
		return lab.Release(version, slices.Concat([]vm.File{server}, services(bodies), files)...)
	}
	timer := func(command string) []vm.File {
		return append(vm.Unit("chore.timer", "timers.target", "[Unit]\nWants=chore.service\n[Timer]\nOnCalendar=yearly\n"),
			vm.File{Path: systemUnits + "chore.service", Data: "[Service]\n" + oneshotThat + command + "\n"})
	}
	v1 := release("1.0.0", map[string]string{
		"web": "ExecStart=server 8001", "removed": "ExecStart=server 8002 /var/lib/removed/db", "old-name": "ExecStart=server 8003 /var/lib/app/db",
		"random": "ExecStart=server 0", "lazy": "ExecStart=server 8004 /var/lib/lazy/db /run/open", "activated": "ExecStart=server 8005",
		"engine": "Delegate=yes\nExecStart=sh -c 'server 8006 & exec sleep infinity'", "boxed": "KillSignal=SIGKILL\nExecStart=unshare --pid --fork server 8007",
		"db-15": "ExecStart=server 8008 /var/lib/db/15/rows", "firewall": oneshotThat + "true", "repaired": runs, "broken": oneshotThat + "false",
	}, timer("true")...)
	n := lab.Install(v1, vm.Options{
		Layout: "snapshot", Machine: qemu.Config{Disks: []string{emptyDisk(t, "second")}},
		Etc: []vm.File{{Path: "fstab", Data: "/dev/vdb /srv ext4 nofail 0 0\n"}},
	})
	n.Boot()
	n.Run("touch /run/open; mkdir -p /var/pod && mount -t tmpfs none /var/pod && systemd-run server 8009 && (echo 0 > /proc/self/loginuid; setsid -f server 8010 >/dev/null 2>&1)")
	n.Eventually("test -e /var/lib/lazy/db && mountpoint /srv")
	required := n.Try("osupgrade doctor --json | grep 'the next trial requires'").Stdout
	t.Log(required)
	wantIn(t, required, "port:8001", "port:8008", "data:var-lib-lazy", "data:var-lib-db-15", "srv.mount", "firewall.service", "web.service")
	for _, line := range []string{"port:8006", "port:8007", "port:8009", "port:8010", "var-pod.mount", "chore.service", "broken.service"} {
		if strings.Contains(required, line) {
			t.Errorf("%s is required", line)
		}
	}

	good := func(changes map[string]string) map[string]string {
		bodies := map[string]string{
			"web": "ExecStart=server 8001", "new-name": "ExecStart=server 8003 /var/lib/app/db", "random": "ExecStart=server 0",
			"lazy": "ExecStart=server 8004 /var/lib/lazy/db /run/open", "engine": runs, "boxed": runs, "firewall": oneshotThat + "true",
			"db-17": "ExecStart=server 8008 /var/lib/db/17/rows", "broken": oneshotThat + "false",
			"repaired": "ExecStart=sh -c 'test -e /run/repaired && exec sleep infinity'",
		}
		maps.Copy(bodies, changes)
		return bodies
	}
	files := slices.Concat(timer("false"), vm.Unit("activated.socket", "sockets.target", "[Socket]\nListenStream=8005\n"),
		oneshot("repair.service", "multi-user.target", "After=multi-user.target", "sh -c 'sleep 20; touch /run/repaired; systemctl restart repaired'"),
		[]vm.File{{Path: systemUnits + "activated.service", Data: "[Service]\n" + runs + "\n"}})

	t.Log("a good release that removes, renames, repairs and migrates")
	v2 := release("2.0.0", good(nil), append(files,
		vm.Script("usr/lib/osupgrade/hooks/first-boot.d/db", `cp -a /var/lib/db/15 /var/lib/db/17 && echo /var/lib/db/15 >> "$OSUPGRADE_MIGRATED"`))...)
	rebootInto(n, n.Upgrade(v2))
	n.WantVersion(v2)

	for i, bad := range []struct {
		check, line string
		changes     map[string]string
		file        vm.File
	}{
		{check: "data-in-use", line: "data:var-lib-db-17", changes: map[string]string{"db-17": "ExecStart=server 8008 /var/lib/db/18/rows"}},
		{check: "services", line: "firewall.service", changes: map[string]string{"firewall": oneshotThat + "false"}},
		{check: "mounts", line: "srv.mount", file: vm.File{Path: systemUnits + "srv.mount.d/bad.conf", Data: "[Mount]\nWhat=/absent\n"}},
	} {
		t.Log("a release that breaks", bad.line)
		extra := []vm.File{{Path: systemUnits + "repair.service.d/quick.conf", Data: "[Service]\nExecStart=\nExecStart=true\n"}}
		if bad.file.Path != "" {
			extra = append(extra, bad.file)
		}
		bad.changes = good(bad.changes)
		bad.changes["repaired"] = runs
		id := n.Upgrade(release(fmt.Sprintf("3.0.%d", i), bad.changes, slices.Concat(files, extra)...))
		rebootInto(n, id, 2)
		wantIn(t, wantFastFailure(t, n, id, bad.check).Message, "health: {ignore: ['"+bad.line+"']}")
	}
}
