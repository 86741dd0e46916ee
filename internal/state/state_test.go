package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// machine drives a State as the flow and GRUB do.
type machine struct {
	State
	t     *testing.T
	boots int
}

func image(name string) deployment.Info {
	return deployment.Info{Digest: "manifest-" + name, ConfigDigest: "config-" + name}
}

func installed(t *testing.T) *machine {
	m := &machine{t: t, State: State{Now: time.Unix(1, 0)}}
	info := image("a")
	info.ID = 1
	m.Confirm(m.Add(info, ""), "")
	return m.boot()
}

func (m *machine) stage(info deployment.Info) *machine {
	if pending := m.Pending(); pending != nil {
		m.Drop(pending.Info.ID)
	}
	info.ID, info.Parent = m.LastID+1, m.Booted
	m.Add(info, "")
	m.Rollback = nil
	return m
}

func (m *machine) arm(name string) *machine {
	m.stage(image(name)).Arm(m.Pending(), Arming{})
	return m
}

// try is GRUB's choice, with the try that it counts.
func (m *machine) try() int {
	if m.Order.Trial != 0 && m.Order.Tries > 0 {
		m.Order.Tries--
		return m.Order.Trial
	}
	return m.Order.Good[0]
}

func (m *machine) boot() *machine { return m.choose(m.try()) }

func (m *machine) crash() *machine {
	m.try()
	return m
}

func (m *machine) choose(id int) *machine {
	m.boots++
	m.Booted, m.BootID = id, fmt.Sprint("boot-", m.boots)
	m.Settle(false)
	return m
}

func (m *machine) confirm() *machine {
	m.Confirm(m.Current(), "")
	return m
}

func (m *machine) rollback(to int) *machine {
	undo, err := m.PlanRollback(to)
	testenv.Check(m.t, err)
	if !undo.Nothing {
		m.RollBack(undo)
	}
	if undo.Cancel != nil {
		m.Drop(undo.Cancel.Info.ID)
	}
	return m
}

// String puts a star on what boots next.
func (m *machine) String() string {
	var words []string
	for _, d := range m.Deployments {
		word := fmt.Sprintf("%d:%s", d.Info.ID, m.Phase(d))
		if d.Failure != nil {
			word = fmt.Sprintf("%d:%s", d.Info.ID, d.Failure.Reason)
		}
		if d == m.Next() {
			word = "*" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestStories(t *testing.T) {
	upgraded := func() *machine { return installed(t).arm("b").boot().confirm() }
	for name, c := range map[string]struct {
		m           *machine
		want        string
		quarantined bool
	}{
		"a reboot does not pick what is staged":   {installed(t).stage(image("b")).boot(), "2:staged *1:good", false},
		"one power cut does not condemn":          {installed(t).arm("b").crash().boot().confirm(), "*2:good 1:good", false},
		"two do":                                  {installed(t).arm("b").crash().crash().boot(), "2:no-boot *1:good", true},
		"GRUB fell through, with a try left":      {installed(t).arm("b").crash().choose(1), "2:no-boot *1:good", true},
		"the menu passed the trial over":          {installed(t).arm("b").choose(1), "2:not-attempted *1:good", false},
		"a staged one was booted by hand":         {installed(t).stage(image("b")).choose(2), "2:trial *1:good", false},
		"rollback cancels what is armed":          {installed(t).arm("b").rollback(0), "*1:good", false},
		"rollback fails a booted trial":           {installed(t).arm("b").boot().rollback(0), "2:rolled-back *1:good", true},
		"rollback twice is once":                  {upgraded().arm("c").rollback(0).rollback(0), "*2:good 1:good", false},
		"rollback after a reboot goes on":         {upgraded().arm("c").rollback(0).boot().rollback(0), "2:rolled-back *1:good", true},
		"rollback keeps the choice from the menu": {upgraded().choose(1).rollback(0), "2:good *1:good", false},
		"rollback can reach any good one":         {upgraded().arm("c").boot().confirm().rollback(1), "3:rolled-back 2:good *1:good", false},
	} {
		quarantined := errors.Is(c.m.Blocked(image("b"), false), fault.FailedBefore)
		if c.m.String() != c.want || quarantined != c.quarantined {
			t.Errorf("%s: got %q, and a quarantine of %v", name, c.m, quarantined)
		}
	}
}

func TestWhatIsNotTheImagesFaultStopsOnlyAutomaticRetries(t *testing.T) {
	m := installed(t).arm("b").boot()
	m.Fail(m.Current(), Failure{Reason: NodeFault})
	if m.Blocked(image("b"), true) == nil || m.Blocked(image("b"), false) != nil {
		t.Errorf("the blocks are %+v", m.Blocks)
	}
}

func clone[T any](t *testing.T, value T) (copied T) {
	data, err := json.Marshal(value)
	testenv.Check(t, errors.Join(err, json.Unmarshal(data, &copied)))
	return copied
}

// step does something that is possible now, and reports whether the flow writes
// its boot order ahead of its records.
func (m *machine) step(random *rand.Rand) (orderFirst bool) {
	phase := m.Phase(m.Current())
	switch n := random.IntN(7); {
	case n == 0 && phase == Good:
		m.stage(image(fmt.Sprint(random.Int())))
	case n <= 2 && phase == Good && m.Pending() != nil:
		m.Arm(m.Pending(), Arming{})
	case n <= 3 && phase == Trial:
		m.confirm()
		return true
	case n == 4 && phase == Trial:
		m.Fail(m.Current(), Failure{Reason: Checks})
	case n == 5:
		if undo, err := m.PlanRollback(0); err == nil && !undo.Nothing {
			m.RollBack(undo)
		}
	}
	return false
}

// Whichever of its two writes a command is cut off after, and whatever boots
// then, only a confirm makes a deployment good, and a failed one stays failed.
func TestAnyHistorySettles(t *testing.T) {
	for seed := range uint64(100) {
		random, m := rand.New(rand.NewPCG(seed, 0)), installed(t)
		confirmed, failed := map[int]bool{1: true}, map[int]bool{}
		for range 40 {
			before, staged := clone(t, m.State), m.LastID
			orderFirst := m.step(random)
			confirmed[m.Booted] = confirmed[m.Booted] || orderFirst
			if cut := random.IntN(3) == 0 && staged == m.LastID; cut && orderFirst {
				m.Records = before.Records
			} else if cut {
				m.Order = before.Order
			}
			switch random.IntN(6) {
			case 0:
				m.boot()
			case 1:
				m.crash().boot()
			case 2:
				m.choose(m.Order.Good[random.IntN(len(m.Order.Good))])
			default:
				m.Settle(false)
			}
			if fault := m.unsound(confirmed, failed); fault != "" {
				t.Fatalf("seed %d: %s: %q after %+v", seed, fault, m, before)
			}
		}
	}
}

func (m *machine) unsound(confirmed, failed map[int]bool) string {
	for _, d := range m.Deployments {
		id, phase := d.Info.ID, m.Phase(d)
		if phase == Good && !confirmed[id] || failed[id] && phase != Failed {
			return fmt.Sprintf("deployment %d is %s", id, phase)
		}
		failed[id] = phase == Failed
	}
	if m.Default() == nil || m.Phase(m.Next()) == Failed {
		return "nothing sound boots"
	}
	if gone := m.Surplus(1); slices.Contains(gone, m.Current()) || slices.Contains(gone, m.Default()) {
		return "a prune would take what is needed"
	}
	settled, events := m.String(), len(m.History)
	if m.Settle(false); m.String() != settled || len(m.History) != events {
		return "settling twice changed " + settled
	}
	return ""
}
