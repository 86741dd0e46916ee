package fleet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// fate is what befalls a simulated node, beside the kills and outages that befall all.
type fate int

const (
	noFate fate = iota
	// dead is NotReady to the end, and breaksDown for half an hour at some time.
	dead
	breaksDown
	// scaledAway is deleted at some time when it has no turn.
	scaledAway
	// dataLost fails its trial for its own disk, and passedOver has a person at GRUB's menu.
	dataLost
	passedOver
)

func (n *simNode) isBroken() bool {
	_, broken := n.sim.broken[n]
	return broken
}

func (n *simNode) willReturn() bool { return n.isBroken() && n.fate != dead }

func (n *simNode) atFault() bool { return n.fate == dataLost || n.fate == passedOver }

// dealFates kills some nodes outright, and gives each other fate to one in 200.
func (s *simulation) dealFates() {
	order := s.random.Perm(len(s.nodes) - etcdMembers)
	deal := func(f fate, count int) {
		for _, i := range order[:count] {
			s.nodes[etcdMembers+i].fate = f
		}
		order = order[count:]
	}
	deal(dead, min(3, s.maxUnavailable/3))
	for _, f := range []fate{breaksDown, scaledAway, dataLost, passedOver} {
		deal(f, max(len(s.nodes)/200, 1))
	}
}

func (s *simulation) breakDown(n *simNode, lasts time.Duration) {
	s.breakdowns++
	s.ReportNode(s, n.name, "", corev1.ConditionUnknown)
	s.broken[n], n.wake = s.world.Now, s.world.Now.Add(lasts)
}

func (s *simulation) delete(n *simNode) {
	s.DeleteNode(s, n.name)
	n.gone = true
	s.deleted++
}

// hardware does what happens to a machine that is due, and reports whether its
// agent runs.
func (s *simulation) hardware(n *simNode) bool {
	now, killed := s.world.Now, n.killed
	queued := n.state == reboot.Waiting && n.reason == reboot.ReasonLock && !killed
	n.killed = false
	switch {
	case n.isBroken():
		s.ReportNode(s, n.name, "", corev1.ConditionTrue)
		delete(s.broken, n)
		n.Boot()
	case n.fate == dead && n.state != "":
		s.breakDown(n, 1000*time.Hour)
		return false
	case n.fate == breaksDown && queued:
		n.fate = noFate
		s.breakDown(n, 30*time.Minute)
		return false
	case n.fate == scaledAway && queued, !n.deleteAt.IsZero():
		s.delete(n)
		return false
	case n.GoingDown && !n.runsEtcd && s.lose > 0 && s.random.IntN(len(s.nodes)/(2*s.lose)+1) == 0:
		s.lose--
		n.deleteAt = now.Add(10 * time.Minute)
		n.wake = n.deleteAt
		return false
	case n.GoingDown && n.fate == passedOver && !strings.HasPrefix(s.world.Tag, "bad"):
		n.BootFromMenu(1)
	case n.GoingDown:
		n.Boot()
		n.confirm = now.Add(checksTake)
	case n.OnTrial() && !now.Before(n.confirm):
		n.Confirm(health.Check{Name: "simulated", Run: n.check})
	case killed && !n.OnTrial() && s.random.IntN(s.cutOneIn) == 0:
		s.cutPower(n)
	}
	return true
}

// cutPower spares a node a second cut on the new release: in a canary's soak,
// that rightly halts the image.
func (s *simulation) cutPower(n *simNode) {
	if n.cutOn == s.world.Tag {
		return
	}
	s.powerCuts++
	n.cutOn = n.Version()
	n.Boot()
}

// check has an outage last out the whole of a first trial.
func (n *simNode) check(ctx context.Context) error {
	switch {
	case n.fate == dataLost:
		return dataFails(ctx)
	case n.World.Now.Before(n.sim.outageEnd) && n.noVerdicts == 0:
		n.noVerdicts++
		return &health.Failure{Output: "the API server is away", Reason: state.NoVerdict}
	}
	return nil
}

func (n *simNode) mayDie() {
	if !n.killed && n.random.IntN(n.sim.killOneIn) == 0 {
		n.killed = true
		n.kills++
		testmachine.Kill()
	}
}

// faultyLink counts requests. In an outage it loses them, or only their answers.
type faultyLink struct {
	node *simNode
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go cancel the request of a killed agent.
func (f faultyLink) WrappedRoundTripper() http.RoundTripper { return f.next }

func (f faultyLink) RoundTrip(r *http.Request) (*http.Response, error) {
	n, errOutage := f.node, errors.New("the API server is away")
	n.mayDie()
	outage := n.World.Now.Before(n.sim.outageEnd)
	if outage && n.random.IntN(4) > 0 {
		return nil, errOutage
	}
	for _, resource := range []string{"leases", "events", "pods", "nodes"} {
		if strings.Contains(r.URL.Path, "/"+resource) {
			n.requests[r.Method+" "+resource]++
			break
		}
	}
	response, err := f.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil || outage {
		return nil, errors.Join(errOutage, err)
	}
	n.mayDie()
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
