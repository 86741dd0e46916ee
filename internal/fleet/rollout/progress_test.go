package rollout

import (
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestProgress(t *testing.T) {
	now := time.Date(2026, time.January, 2, 12, 0, 0, 0, time.UTC)
	// The canary finished long ago. Since then one node has finished every three minutes.
	fleet := func(reason reboot.Reason) Status {
		s := Status{Nodes: []Node{{Version: "2_beta", State: reboot.Idle, Since: now.Add(-24 * time.Hour)}, {Version: "unrelated", State: reboot.Idle}}}
		for i := 1; i < 10; i++ {
			s.Nodes = append(s.Nodes, Node{Version: "2_beta", State: reboot.Idle, Since: now.Add(time.Duration(-3*i) * time.Minute)})
		}
		for i := range 30 {
			s.Nodes = append(s.Nodes, Node{Version: "1", NextVersion: "2 (beta)", State: reboot.Waiting, Waiting: reason, Held: i < 5})
		}
		return s
	}
	paused, halted, trying := fleet(reboot.ReasonLock), fleet(reboot.ReasonHalted), fleet(reboot.ReasonLock)
	paused.Paused, halted.Halts = now, []kube.Halt{{Image: kube.Image{Version: "2 (beta)"}}}
	trying.Nodes[len(trying.Nodes)-1] = Node{Version: "2_beta", State: reboot.Confirming}
	for _, c := range []struct {
		Status
		want string
	}{
		{fleet(reboot.ReasonLock), "about 1h15m left at the recent pace"},
		{trying, "about 1h15m left at the recent pace"},
		{fleet(agent.ReasonWindow), "no estimate yet: the rest wait for their window"},
		{paused, "no estimate yet: the fleet is paused"},
		{halted, "no estimate yet: it is halted"},
	} {
		if got := c.progress(now); len(got) != 1 || got[0].String() != "2_beta: 10 of 40 nodes (25%); "+c.want {
			t.Errorf("got %v, want %q", got, c.want)
		}
	}
}

func TestAWaitThatIsOverIsNotInTheWay(t *testing.T) {
	waiting := func(name string, reason reboot.Reason, down string) Node {
		return Node{Name: name, Group: "g", NextVersion: "2", State: reboot.Waiting, Waiting: reason, Message: "stale", Down: down}
	}
	s := Status{
		Nodes: []Node{waiting("a", reboot.ReasonHalted, ""), waiting("b", reboot.ReasonPaused, ""), waiting("c", reboot.ReasonCanary, ""), waiting("d", reboot.ReasonBudget, "NotReady")},
		Halts: []kube.Halt{{Image: kube.Image{Version: "1"}}},
	}
	if got := s.waits(); len(got) != 1 || !strings.HasPrefix(got[0], "a, b, c: waiting for a turn in group g") {
		t.Errorf("got %q", got)
	}
}
