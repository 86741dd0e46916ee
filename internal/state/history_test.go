package state

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAFailureNamesTheTrialsBoot(t *testing.T) {
	wantBoot := func(m *machine, want string) {
		t.Helper()
		if e := m.History[len(m.History)-1]; e.Event != "failed" || e.BootID != want {
			t.Errorf("got %+v, want a failure of the boot %q", e, want)
		}
	}
	m := installed(t).arm("b").boot()
	m.Fail(m.Current(), Failure{Reason: Checks})
	wantBoot(m, "boot2")

	m = installed(t).arm("b").boot()
	m.Started()
	wantBoot(m.crash().boot(), "boot2")

	wantBoot(installed(t).arm("b").crash().crash().boot(), "")
}

func TestTheHistoryKeepsLittleOfTheJournal(t *testing.T) {
	unit := NewUnit("app.service", strings.Repeat("old\n", 100)+strings.Repeat("x", 1<<16)+"\n\x1b[2J\xff\n")
	if n := len(unit.Log); n != MaxLogLines || len(unit.Log[n-2]) != maxLogLine || unit.Log[n-1] != `\x1b[2J\xff` {
		t.Errorf("got %q", unit.Log)
	}

	m := installed(t)
	for i := range maxFailuresWithLog + 2 {
		m.arm(fmt.Sprint(i)).boot()
		m.Fail(m.Current(), Failure{Reason: Checks})
		m.Blame(slices.Repeat([]Unit{unit}, 100))
		m.boot()
	}
	var lines []int
	for _, e := range m.History {
		if e.Event == "failed" {
			if len(e.Units) != MaxUnits {
				t.Fatalf("a failure has %d units", len(e.Units))
			}
			lines = append(lines, len(e.Units[0].Log))
		}
	}
	if want := []int{0, 0, 10, 10, 10, 10}; !slices.Equal(lines, want) {
		t.Errorf("the failures keep %v lines of a unit, want %v", lines, want)
	}
}
