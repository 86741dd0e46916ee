package reboot

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// privateMachine has a bus of its own. No test may reach the host's: a real
// logind is met in tests/vm.
func privateMachine(t *testing.T, cmdline string) machine {
	testenv.Need(t, "dbus-daemon")
	// The name of a socket must be short.
	dir, err := os.MkdirTemp("", "bus")
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, os.RemoveAll(dir)) })
	m := machine{filepath.Join(dir, "cmdline"), "unix:path=" + dir + "/bus", dir + "/absent"}
	testenv.Check(t, os.WriteFile(m.cmdline, []byte(cmdline), 0o600))
	testenv.Check(t, os.WriteFile(dir+"/bus.conf", fmt.Appendf(nil, `<busconfig><listen>%s</listen><policy context="default">
		<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`, m.systemBus), 0o600))
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--nofork", "--print-address", "--config-file", dir+"/bus.conf")
	out, err := daemon.StdoutPipe()
	testenv.Check(t, err)
	testenv.Check(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	testenv.Check(t, err)
	return m
}

// logind stands in for one that, like the real one, lets root past root's own
// inhibitors.
type logind struct {
	sync.Mutex
	inhibitors []inhibitor
	reboots    int
}

func (l *logind) serve(t *testing.T, m machine, withFlags bool) {
	reboot := func() *dbus.Error {
		l.Lock()
		defer l.Unlock()
		if l.reboots > 0 {
			return dbus.NewError(logindName+".OperationInProgress", nil)
		}
		l.reboots++
		return nil
	}
	methods := map[string]any{
		"Reboot": func(bool) *dbus.Error { return reboot() },
		"ListInhibitors": func() ([]inhibitor, *dbus.Error) {
			l.Lock()
			defer l.Unlock()
			return l.inhibitors, nil
		},
	}
	if withFlags {
		methods["RebootWithFlags"] = func(uint64) *dbus.Error { return reboot() }
	}
	preparing := func(_, _ string) (dbus.Variant, *dbus.Error) { return dbus.MakeVariant(l.count() > 0), nil }
	bus, err := dbus.Connect(m.systemBus, dbus.WithContext(t.Context()))
	testenv.Check(t, err)
	testenv.Check(t, bus.ExportMethodTable(methods, logindPath, logindManager))
	testenv.Check(t, bus.ExportMethodTable(map[string]any{"Get": preparing}, logindPath, "org.freedesktop.DBus.Properties"))
	_, err = bus.RequestName(logindName, 0)
	testenv.Check(t, err)
}

func (l *logind) count() int {
	l.Lock()
	defer l.Unlock()
	return l.reboots
}

const ourCmdline = "ro osupgrade.deployment=3\n"

func TestRebootWaitsForAnInhibitor(t *testing.T) {
	for _, withFlags := range []bool{true, false} {
		m := privateMachine(t, ourCmdline)
		l := &logind{inhibitors: []inhibitor{
			{What: "shutdown", Who: "kubelet", Mode: "delay"},
			{What: "sleep", Who: "player", Mode: "block"},
			{What: "sleep:shutdown", Who: "backup", Why: "nightly\x1b[2J", Mode: "block", PID: 77},
		}}
		l.serve(t, m, withFlags)
		err := m.reboot(t.Context())
		const want = `the shutdown inhibitor of "backup" (process 77: "nightly\x1b[2J")`
		if wait, ok := errors.AsType[*Wait](err); !ok || wait.For != want || !errors.Is(err, fault.Later) || l.count() != 0 {
			t.Fatalf("got %v after %d reboots", err, l.count())
		}

		l.Lock()
		l.inhibitors = l.inhibitors[:2]
		l.Unlock()
		testenv.Check(t, m.reboot(t.Context()))
		testenv.Check(t, m.reboot(t.Context()))
		if l.count() != 1 {
			t.Fatalf("%d reboots", l.count())
		}
	}
}

func TestRebootRefusesAForeignMachine(t *testing.T) {
	m, l := privateMachine(t, "ro not.osupgrade.deployment=3\n"), &logind{}
	l.serve(t, m, true)
	if _, reason := fault.Of(m.reboot(t.Context())); reason != "not-a-node" || l.count() != 0 {
		t.Fatalf("got %q after %d reboots", reason, l.count())
	}
}

func TestRebootWithNobodyToAsk(t *testing.T) {
	err := privateMachine(t, ourCmdline).reboot(t.Context())
	if !errors.Is(err, errNoLogind) || !strings.Contains(err.Error(), "absent") {
		t.Fatalf("want both attempts named, got %v", err)
	}
}

func TestOnlyAnAbsentBusMeansNoInhibitors(t *testing.T) {
	m := privateMachine(t, ourCmdline)
	socket := filepath.Join(filepath.Dir(m.cmdline), "broken")
	m.systemBus = "unix:path=" + socket
	if err := m.reboot(t.Context()); !errors.Is(err, errNoLogind) {
		t.Errorf("with no bus: %v", err)
	}

	listener, err := net.Listen("unix", socket)
	testenv.Check(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = conn.Close()
		}
	}()
	if err := m.reboot(t.Context()); err == nil || errors.Is(err, errNoLogind) {
		t.Errorf("with a bus that hangs up: %v", err)
	}
}
