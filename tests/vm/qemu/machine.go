package qemu

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Machine is a running guest. It is powered off when its test ends, and a test
// that failed shows the end of its console, and where its processor is.
//
// When the guest reboots, QEMU exits and a new one takes over the same ports. QEMU's own
// reset keeps the last boot's translated code, which makes loading the next kernel three times slower.
type Machine struct {
	Console *Port // the first serial port
	Aux     *Port // the second

	monitor *Port // speaks QMP
	command []string
	sockets []*os.File // QEMU's ends of the ports

	mu      sync.Mutex
	process *exec.Cmd     // nil once the machine is off
	cpu     time.Duration // of the processes that have exited
	cut     bool          // PowerOff was called

	off    chan struct{} // closed when the last process has exited; then these may be read:
	exit   error
	stderr bytes.Buffer
}

// Start powers a machine on.
func Start(tb testing.TB, c Config) *Machine {
	tb.Helper()
	return start(tb, c)
}

// start adds firstArgs to the command until the guest reboots.
func start(tb testing.TB, c Config, firstArgs ...string) *Machine {
	tb.Helper()
	m := &Machine{command: c.command(tb), off: make(chan struct{})}
	m.Console, m.Aux, m.monitor = m.connect(tb), m.connect(tb), m.connect(tb)
	testenv.Check(tb, m.spawn(firstArgs...))
	go m.supervise()
	tb.Cleanup(func() {
		if !tb.Failed() || m.cut {
			m.PowerOff()
			return
		}
		addresses := m.runningAt()
		m.PowerOff()
		tb.Logf("the end of the console:\n%s\n%s\n%s", m.Console.Tail(80), addresses, m.stderr.String())
	})
	return m
}

func (m *Machine) connect(tb testing.TB) *Port {
	tb.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	testenv.Check(tb, err)
	m.sockets = append(m.sockets, os.NewFile(uintptr(fds[1]), "serial"))
	return newPort(tb, os.NewFile(uintptr(fds[0]), "serial"))
}

func (m *Machine) spawn(more ...string) error {
	cmd := exec.Command(m.command[0], slices.Concat(m.command[1:], more)...)
	cmd.Stderr, cmd.ExtraFiles = &m.stderr, m.sockets
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.WaitDelay = 100 * time.Millisecond // a relay that outlives QEMU holds its standard error open
	if err := cmd.Start(); err != nil {
		return err
	}
	m.process = cmd
	// QEMU reports no event before this.
	_, err := io.WriteString(m.monitor.conn, `{"execute": "qmp_capabilities"}`)
	return err
}

// supervise starts QEMU again after each reboot, and closes the ports after any other exit.
func (m *Machine) supervise() {
	for cmd := m.process; cmd != nil; cmd = m.next(cmd) {
		m.exit = cmd.Wait()
	}
	for _, socket := range m.sockets {
		_ = socket.Close()
	}
	close(m.off)
}

// next returns the process that follows one that has exited, or nil.
func (m *Machine) next(exited *exec.Cmd) *exec.Cmd {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
	m.process = nil
	m.cpu += exited.ProcessState.UserTime() + exited.ProcessState.SystemTime()
	if m.cut || !exited.ProcessState.Success() {
		return nil
	}
	if event, err := m.monitor.Wait(`"SHUTDOWN".*"reason": "([^"]*)"`, Patience); err != nil {
		m.exit = err
	} else if event[1] == "guest-reset" {
		m.exit = m.spawn()
	}
	return m.process
}

// kill ends QEMU's process group, which has its relays too.
func (m *Machine) kill() {
	if m.process != nil {
		_ = syscall.Kill(-m.process.Process.Pid, syscall.SIGKILL)
	}
}

// PowerOff pulls the plug: what the guest has not sent to its disk is lost.
func (m *Machine) PowerOff() {
	m.mu.Lock()
	m.cut = true
	m.kill()
	m.mu.Unlock()
	<-m.off
}

// CPUTime is how much processor time the emulator has used. It depends much less on the host's load than the clock does.
func (m *Machine) CPUTime() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	var user, system time.Duration
	if m.process != nil {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.process.Process.Pid))
		if fields := strings.Fields(string(stat)); len(fields) > 14 {
			_, _ = fmt.Sscan(fields[13]+" "+fields[14], &user, &system)
		}
	}
	const tick = 10 * time.Millisecond
	return m.cpu + (user+system)*tick
}

// runningAt tells a guest that idles from one whose kernel spins, in three looks.
func (m *Machine) runningAt() string {
	for range 3 {
		// A machine that has stopped shows nothing.
		_, _ = io.WriteString(m.monitor.conn, `{"execute": "human-monitor-command", "arguments": {"command-line": "info registers"}}`)
		time.Sleep(300 * time.Millisecond)
	}
	return strings.Join(regexp.MustCompile(`([RE]IP|PC)=[^\\]*`).FindAllString(m.monitor.Text(), -1), "\n")
}
