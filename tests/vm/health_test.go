package vm_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

const (
	systemUnits = "usr/lib/systemd/system/"
	runs        = "ExecStart=sleep infinity"
	// systemd turns the \e into an escape character, which would clear a terminal.
	dies  = `ExecStart=sh -c 'sleep 2; echo "\e[2Jno such plugin"; exit 1'`
	exits = "ExecStart=sleep 2"
	loops = "\nRestart=always\nRestartSec=5"
)

// services enables each by a link in /usr, as a vendor does.
func services(bodies map[string]string) (files []vm.File) {
	for name, body := range bodies {
		files = append(files, vm.File{Path: systemUnits + name + ".service", Data: "[Service]\n" + body + "\n"})
		link := vm.Enable(name+".service", "multi-user.target")
		link.Path = strings.Replace(link.Path, "@.", "@1.", 1)
		files = append(files, link)
	}
	return files
}

// failure is a failed event of "osupgrade history --json".
type failure struct {
	Event, Reason, Message, Check, Output, BootID string
	NoJournal                                     bool
	Units                                         []struct {
		Name string
		Log  []string
	}
}

func lastFailure(t *testing.T, n *vm.Node) failure {
	t.Helper()
	var history struct{ Events []failure }
	testenv.Check(t, json.Unmarshal([]byte(n.Run("osupgrade history --json")), &history))
	for _, e := range slices.Backward(history.Events) {
		if e.Event == "failed" {
			return e
		}
	}
	t.Fatalf("nothing has failed: %+v", history)
	return failure{}
}

// wantExplained checks that the history blames the unit with a line of its log,
// and that the command which it prints shows that line too.
func wantExplained(t *testing.T, n *vm.Node, unit, line string) {
	t.Helper()
	f, log := lastFailure(t, n), ""
	for _, u := range f.Units {
		if u.Name == unit {
			log = strings.Join(u.Log, "\n")
		}
	}
	if !strings.Contains(log, line) || f.NoJournal {
		n.Fatalf("want %s to have said %q: %+v", unit, line, f)
	}
	history := n.Run("osupgrade history")
	t.Log(history)
	wantIn(t, history, unit+":", line, f.BootID)
	if strings.Contains(history, "\x1b") {
		t.Errorf("a unit's escape sequence reaches the terminal: %q", history)
	}
	commands := regexp.MustCompile(`journalctl .*`).FindAllString(history, -1)
	wantIn(t, n.Run(commands[len(commands)-1]+" -o cat | grep -F '"+line+"'"), line)
}

// lastUnit keeps a boot going until endBoot. No failure is final meanwhile, so a story can look around at any speed.
var lastUnit = oneshot("last.service", "multi-user.target", "After=multi-user.target", "sh -c 'touch /run/last; until test -e /run/end; do sleep 1; done'")

// awaitLastUnit follows a boot of that deployment up to lastUnit.
func awaitLastUnit(n *vm.Node, id int) {
	n.WantBoots(id)
	n.WaitShell()
	n.Eventually("test -e /run/last")
}

// endBoot ends lastUnit, and sees the trial fall back.
func endBoot(n *vm.Node) {
	n.Console.Skip()
	n.Send("touch /run/end")
	n.WantBoots(1)
	n.WaitUp()
}

// wantFastFailure checks that a trial has failed this check without waiting for health.timeout.
func wantFastFailure(t *testing.T, n *vm.Node, id int, check string) failure {
	t.Helper()
	n.WantFailed(id, "checks")
	f := lastFailure(t, n)
	if f.Check != check || !strings.Contains(f.Message, "nothing was going to try again") {
		n.Fatalf("want the check %s to have failed for good: %+v", check, f)
	}
	t.Log(n.Try("journalctl -o short-monotonic --no-hostname -b " + f.BootID + " | grep -E 'Startup finished|Failed with result|osupgrade\\[|Stopped target.*Multi' | tail -12 | cut -c1-200").Stdout)
	return f
}

// armOffline is much faster than an upgrade in the guest, and notes no service.
func armOffline(n *vm.Node, r vm.Release) int {
	n.Run("sync")
	n.PowerCut()
	return n.Upgrade(r)
}

func TestReleasesThatBreakWhatWorked(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	socket := vm.Unit("on-demand.socket", "sockets.target", "[Socket]\nListenStream=/run/on-demand\n")
	working := slices.Concat(socket, services(map[string]string{
		"loops": runs + loops, "dies": runs, "exits": runs, "worker@": runs, "old-name": runs,
		"on-demand": runs, "removed": runs, "masked": runs, "excused": runs, "looped-before": dies + loops,
	}))
	v1 := lab.Release("1.0.0", working...)
	ignore := vm.File{Path: "osupgrade/config.d/40-ignore.yaml", Data: "health: {ignore: ['excus*']}\n"}
	n := lab.Install(v1, vm.Options{Layout: "snapshot", Etc: []vm.File{ignore}})
	n.Boot()
	wantChecksFailed := func(id int, check string) failure {
		t.Helper()
		n.WantVersion(v1)
		return wantFastFailure(t, n, id, check)
	}

	t.Log("services that die two seconds after each start")
	n.Upgrade(lab.Release("2.0.0", slices.Concat(socket, services(map[string]string{
		"loops": dies + loops, "dies": dies, "exits": exits, "worker@": dies, "new-name": dies,
		"on-demand": exits, "excused": dies, "looped-before": dies + loops,
	}), []vm.File{
		{Path: systemUnits + "old-name.service", Link: "new-name.service"},
		vm.Enable("removed.service", "multi-user.target"), vm.Enable("masked.service", "multi-user.target"), vm.Mask("masked.service"),
	})...))
	rebootInto(n, 2, 1)
	blamed := regexp.MustCompile(`(\S+)\.service`).FindAllString(wantChecksFailed(2, "services").Output, -1)
	if want := []string{"dies.service", "exits.service", "loops.service", "new-name.service", "worker@1.service"}; !slices.Equal(blamed, want) {
		t.Errorf("the check blames %q, want %q", blamed, want)
	}
	wantExplained(t, n, "loops.service", "no such plugin")

	t.Log("a oneshot that boot-complete.target requires, and that fails")
	id := armOffline(n, lab.Release("3.0.0", append(slices.Clone(lastUnit),
		vm.File{Path: systemUnits + "app-ready.service", Data: "[Unit]\nBefore=boot-complete.target\n[Service]\nType=oneshot\n" +
			"ExecStart=sh -c 'echo start >> /var/starts; echo the app is not ready; exit 1'\n"},
		vm.File{Path: systemUnits + "boot-complete.target.requires/app-ready.service", Link: "../app-ready.service"},
	)...))
	n.PowerOn()
	awaitLastUnit(n, id)
	n.Eventually("test -e /var/starts")
	wantIn(t, n.WantExit(1, "osupgrade confirm").Stderr, "app-ready.service")
	wantIn(t, n.Try("osupgrade doctor --json").Stdout, "app-ready.service")
	endBoot(n)
	wantChecksFailed(id, "boot-complete")
	n.WantOutput("cat /var/starts", "start")
	wantExplained(t, n, "app-ready.service", "the app is not ready")
	n.Try("osupgrade doctor")
	n.WantOutput("systemctl show -P ActiveState boot-complete.target", "inactive")

	t.Log("a misspelt key")
	id = armOffline(n, lab.Release("4.0.0", vm.File{Path: "etc/osupgrade/config.d/60-image.yaml", Data: "intervall: 1h\n"}))
	bootInto(n, id, 1)
	wantIn(t, wantChecksFailed(id, "config").Output, "60-image.yaml", `unknown key "intervall"`)
}

func TestTrialThatRunsOutOfTriesIsExplained(t *testing.T) {
	lab, n, v1 := goodNode(t, vm.Options{})
	n.Upgrade(lab.Release("2.0.0", slices.Concat(
		oneshot("firmware.service", "basic.target", "DefaultDependencies=no", "sh -c 'echo the firmware is too old; exit 1'"),
		oneshot("crash.service", "multi-user.target", "After=firmware.service", "sh -c 'journalctl --sync; systemctl reboot --force --force'"),
	)...))
	wantFallback(n, v1, 2, "no-boot")
	wantExplained(t, n, "firmware.service", "the firmware is too old")
}

func TestStockDebianIsConfirmedWithinAMinute(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Node)
	n, v2 := lab.Install(lab.Release("1.0.0"), vm.Options{Layout: "snapshot", Size: "8G"}), lab.Release("2.0.0")
	n.Offline("upgrade", "--stage-only", v2.Name)
	n.Boot()
	n.Upgrade(v2)
	wantIn(t, n.Run("cat /run/osupgrade/boot/records/state.json"), "containerd.service", "ssh.service", "systemd-journald.service")
	rebootInto(n, 2)
	n.WantVersion(v2)

	moment := func(unit, property string) time.Duration {
		micros, err := strconv.Atoi(n.Run(fmt.Sprintf("systemctl show -P %sTimestampMonotonic %s", property, unit)))
		testenv.Check(t, err)
		return time.Duration(micros) * time.Microsecond
	}
	took := moment("osupgrade-confirm.service", "ExecMainExit") - moment("default.target", "ActiveEnter")
	t.Logf("confirmed %v after the default target", took)
	if took <= 0 || took > time.Minute {
		t.Error("want that within a minute")
	}
}
