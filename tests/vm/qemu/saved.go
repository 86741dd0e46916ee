package qemu

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Save stops the guest, and writes its memory and devices to a file. That file and the
// disks, as they are then, let Resume go on from this moment.
func (m *Machine) Save(tb testing.TB, path string) {
	tb.Helper()
	m.monitor.Send(`{"execute": "stop"} {"execute": "migrate-set-parameters", "arguments": {"max-bandwidth": 10000000000}}`)
	m.monitor.Send(fmt.Sprintf(`{"execute": "migrate", "arguments": {"uri": %q}}`, "exec:cat >'"+path+"'"))
	m.awaitStatus(tb, "query-migrate", "completed")
	// QEMU exits only after its helper has written the last byte.
	m.monitor.Send(`{"execute": "quit"}`)
	<-m.off
	testenv.Check(tb, m.exit)
}

// Resume is Start for a guest that was saved. The Config must have the same Hardware, and
// a copy of the disks. The guest's clock goes on from the time at which it was saved.
func Resume(tb testing.TB, c Config, path string) *Machine {
	tb.Helper()
	m := start(tb, c, "-incoming", "exec:cat '"+path+"'")
	m.awaitStatus(tb, "query-status", "paused")
	m.monitor.Send(`{"execute": "cont"}`)
	return m
}

// Hardware describes what a saved guest depends on: QEMU's version, the board and the devices.
func (c Config) Hardware(tb testing.TB) []string {
	tb.Helper()
	command := c.command(tb)
	hardware := []string{testenv.Run(tb, command[0], "--version")}
	for i, arg := range command {
		if slices.Contains([]string{"-machine", "-cpu", "-smp", "-m", "-device"}, arg) {
			hardware = append(hardware, command[i+1])
		}
	}
	return hardware
}

func (m *Machine) awaitStatus(tb testing.TB, query, want string) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(100 * time.Millisecond) {
		m.monitor.Send(fmt.Sprintf(`{"execute": %q}`, query))
		status := m.monitor.Expect(`"return".*?"status": "([^"]*)"`)[1]
		if status == want {
			return
		} else if status == "failed" || time.Now().After(deadline) {
			tb.Fatalf("%s gives %q, want %q:\n%s", query, status, want, m.monitor.Tail(3))
		}
	}
}
