package fleet

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestMain(m *testing.M) {
	// Agents warn of each fault that is thrown at them.
	logrus.SetOutput(io.Discard)
	m.Run()
}

var nodes = flag.Int("nodes", 200, "the size of TestFleet's fleet")

func TestFleet(t *testing.T) {
	vm.Long(t)
	size, seed := *nodes, testenv.Seed(t)
	requests := rollOut(newSimulation(lab{t, testkube.Start(t, testkube.Options{}), "sim-"}, size, max(size/100, 2), seed))
	if requests > mostRequests {
		t.Errorf("each node made %.1f requests, and may make %d", requests, mostRequests)
	}
}

// mostRequests is what a good image may cost for each node, in a fleet of any size.
const mostRequests = 47

func smallRollout(l lab) {
	s := newSimulation(l, 20, 3, testenv.Seed(l))
	s.killOneIn, s.cutOneIn = 25, 2
	rollOut(s)
}

// rollOut offers a bad image and then a good one, and returns the requests that
// the good one took for each node.
func rollOut(s *simulation) float64 {
	started, mostCordoned := time.Now(), s.watchCordons()
	bad, good := "bad-"+s.prefix+"0", "good-"+s.prefix+"0"
	s.soak = 5 * time.Minute
	s.dealFates()
	s.publish(bad)
	s.runUntil(func(n *simNode) bool {
		return n.state == reboot.RolledBack && n.reason == "" || n.reason == reboot.ReasonHalted
	})
	casualties := 0
	for _, n := range s.nodes {
		casualties += len(n.Tried)
	}
	if casualties != 1 {
		s.Errorf("the bad image was tried %d times", casualties)
	}

	began, lost := s.world.Now, 1+len(s.nodes)/2500
	s.lose, s.operator = lost, func() { s.wantNoHalt(good) }
	s.publish(good)
	// It is still down when the canary has passed, and the other members ask for a turn.
	s.breakDown(s.nodes[0], 20*time.Minute)
	s.runUntil(func(n *simNode) bool {
		return n.state == reboot.Idle && n.Version() == good || n.atFault() && n.state == reboot.RolledBack && n.reason == "" && strings.HasPrefix(n.message, good)
	})
	s.wantNoHalt(good)
	requests, total, kills, atFault, noVerdicts := map[string]int{}, 0, 0, 0, 0
	for _, n := range s.nodes {
		tried := slices.DeleteFunc(slices.Clone(n.Tried), func(version string) bool { return version == bad })
		if n.atFault() {
			atFault++
		} else if !n.gone && n.fate != dead && (n.Reboots > len(n.Tried) || len(tried) != 1+n.noVerdicts) {
			s.Errorf("%s rebooted %d times, and tried %v", n.name, n.Reboots, n.Tried)
		}
		kills, noVerdicts = kills+n.kills, noVerdicts+n.noVerdicts
		for kind, count := range n.requests {
			requests[kind] += count
			total += count
		}
	}
	if kills == 0 {
		s.Error("no agent was ever killed")
	}
	cordoned := mostCordoned()
	if cordoned == 0 || cordoned > s.maxUnavailable {
		s.Errorf("%d Nodes were cordoned at once", cordoned)
	}
	s.wantAllInService()

	size := float64(len(s.nodes))
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(requests)) {
		kinds = append(kinds, fmt.Sprintf("%s %.1f", kind, float64(requests[kind])/size))
	}
	s.Logf("%d nodes, maxUnavailable %d: %d kills (%d power cuts), %d outages (%d trials with no verdict)", len(s.nodes), s.maxUnavailable, kills, s.powerCuts, s.outages, noVerdicts)
	s.Logf("  %d breakdowns, %d nodes at fault, %d deleted (%d in their trial)", s.breakdowns, atFault, s.deleted, lost-s.lose)
	s.Logf("  at most %d down and %d cordoned, and %d of %d etcd members down; the bad image was tried by %d", s.mostDown, cordoned, s.mostMembersDown, etcdMembers, casualties)
	s.Logf("  the good image took %s of simulated time; all took %s", s.world.Now.Sub(began), time.Since(started).Round(time.Second))
	s.Logf("  %.1f requests per node: %s", float64(total)/size, strings.Join(kinds, ", "))
	return float64(total) / size
}

func (s *simulation) wantNoHalt(good string) {
	board, err := s.Client.LeasesIn("osupgrade").Read(s.Context())
	s.ok(err)
	for _, halt := range board.Halts {
		if halt.Version == good {
			s.Fatalf("the good image is halted: %+v", halt)
		}
	}
}

func (s *simulation) wantAllInService() {
	cordoned := s.Kubectl(s, "get", "nodes", "-o", "name", "--field-selector=spec.unschedulable=true", "-l", "osupgrade/group="+s.prefix+"group")
	if cordoned != "" {
		s.Errorf("still cordoned: %s", cordoned)
	}
}
