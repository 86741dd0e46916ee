package fleet

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestMain(m *testing.M) {
	// Agents warn of each fault that is thrown at them.
	logrus.SetOutput(io.Discard)
	m.Run()
}

// TestFleet is `make test-fleet`.
func TestFleet(t *testing.T) {
	size, err := strconv.Atoi(os.Getenv("OSUPGRADE_FLEET"))
	if err != nil {
		t.Skip("make test-fleet runs this")
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("OSUPGRADE_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	cluster := testkube.Start(t, testkube.Options{})
	tenth := rollOut(newSimulation(lab{t, cluster, "small-"}, size/10, 5, seed))
	whole := rollOut(newSimulation(lab{t, cluster, "large-"}, size, 5, seed))
	if whole > 1.25*tenth {
		t.Errorf("ten times the nodes take %.1f requests each, up from %.1f: the load is not linear", whole, tenth)
	}
}

func smallRollout(l lab) {
	s := newSimulation(l, 20, 2, 1)
	s.killOneIn = 25
	rollOut(s)
}

// rollOut offers a bad image and then a good one, and returns the requests that
// the good one took for each node.
func rollOut(s *simulation) float64 {
	started, mostCordoned := time.Now(), s.watchCordons()
	bad := "bad-" + s.prefix + "0"
	s.publish(bad)
	s.runUntil(func(n *simNode) bool {
		return n.state == reboot.RolledBack && n.reason == "" || n.reason == reboot.ReasonHalted
	})
	casualties := 0
	for _, n := range s.nodes {
		casualties += len(n.Tried)
	}
	if casualties == 0 || casualties > s.maxUnavailable {
		s.Errorf("the bad image was tried %d times", casualties)
	}

	began := s.world.Now
	s.lose = 1 + len(s.nodes)/100
	s.publish("2")
	s.runUntil(func(n *simNode) bool { return n.state == reboot.Idle && n.Version() == "2" })
	requests, total, kills := map[string]int{}, 0, 0
	for _, n := range s.nodes {
		if !n.gone && (n.Reboots > len(n.Tried) || !slices.Equal(n.Tried, []string{"2"}) && !slices.Equal(n.Tried, []string{bad, "2"})) {
			s.Errorf("%s rebooted %d times, and tried %v", n.name, n.Reboots, n.Tried)
		}
		kills += n.kills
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
	s.Logf("%d nodes, maxUnavailable %d: %d kills (%d power cuts), %d outages, %d nodes deleted", len(s.nodes), s.maxUnavailable, kills, s.powerCuts, s.outages, s.deleted)
	s.Logf("  at most %d down and %d cordoned; the bad image was tried by %d", s.mostDown, cordoned, casualties)
	s.Logf("  the good image took %s of simulated time; all took %s", s.world.Now.Sub(began), time.Since(started).Round(time.Second))
	s.Logf("  %.1f requests per node: %s", float64(total)/size, strings.Join(kinds, ", "))
	return float64(total) / size
}

func (s *simulation) wantAllInService() {
	cordoned := s.Kubectl(s, "get", "nodes", "-o", "name", "--field-selector=spec.unschedulable=true", "-l", "osupgrade/group="+s.prefix+"group")
	if cordoned != "" {
		s.Errorf("still cordoned: %s", cordoned)
	}
}
