package fleet

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

const (
	// Nodes that are due within one tick act at the same moment, and race.
	tick        = 3 * time.Second
	rebootTakes = 45 * time.Second
	checksTake  = 5 * time.Second
	// The first nodes run etcd. Each has a group of its own, so that no budget protects them.
	etcdMembers = 3
)

// simulation runs real agents, coordinators and upgrades against the real API server, on
// simulated machines and in simulated time. The seed fixes the faults' draws;
// the agents' jitter and the races are free.
type simulation struct {
	lab
	world          *testmachine.World
	random         *rand.Rand
	nodes          []*simNode
	maxUnavailable int
	// killOneIn is the chance that an agent dies at any one request or action.
	killOneIn int
	// cutOneIn is the chance that such a death is a power cut.
	cutOneIn  int
	outageEnd time.Time
	soak      time.Duration
	// lose is how many more nodes are to be lost while they reboot.
	lose int
	// operator is called every few minutes.
	operator func()
	// broken are the nodes that are out of service through no upgrade, each since when.
	broken map[*simNode]time.Time

	mostDown, mostMembersDown, outages, deleted, powerCuts, breakdowns int
}

type simNode struct {
	*testmachine.Machine
	sim  *simulation
	name string
	// runsEtcd nodes are outside the group, and meet only the faults that befall all.
	runsEtcd bool
	random   *rand.Rand
	// wake is the next step, boot or confirm.
	wake, confirm, deleteAt time.Time
	cluster                 *rest.Config
	fate                    fate
	// cutOn is the version that ran at the last power cut.
	cutOn string
	// wasOut is whether the node was out for an upgrade at the last tick.
	wasOut            bool
	state             reboot.State
	reason            reboot.Reason
	message           string
	killed, gone      bool
	kills, noVerdicts int
	requests          map[string]int
}

func newSimulation(l lab, size, maxUnavailable int, seed uint64) *simulation {
	s := &simulation{lab: l, random: rand.New(rand.NewPCG(seed, 0)), maxUnavailable: maxUnavailable, killOneIn: 400, cutOneIn: 4, broken: map[*simNode]time.Time{}}
	s.world = testmachine.NewWorld(l.T, "1")
	for i := range size {
		n := &simNode{
			Machine: testmachine.New(s.world), sim: s, name: fmt.Sprintf("%snode-%04d", l.prefix, i),
			random: rand.New(rand.NewPCG(seed, uint64(i+1))), requests: map[string]int{},
		}
		n.Config.Interval, n.Config.Reboot.Coordinator = 24*time.Hour, config.CoordinatorKubernetes
		n.Hook, n.Connect = n.mayDie, n.connect
		l.AddNode(l, n.name)
		if n.runsEtcd = i < etcdMembers; n.runsEtcd {
			l.giveRoles(n.name, etcd)
		}
		n.cluster = l.NodeConfig(l, n.name)
		s.nodes = append(s.nodes, n)
	}
	return s
}

func (n *simNode) connect(_ config.Reboot, bootID string) (reboot.Coordinator, error) {
	cluster := rest.CopyConfig(n.cluster)
	cluster.Wrap(func(next http.RoundTripper) http.RoundTripper { return faultyLink{n, next} })
	group := n.sim.prefix + "group"
	if n.runsEtcd {
		group = n.name
	}
	return kubernetes.New(cluster, kubernetes.Options{
		Node: n.name, BootID: bootID, Group: group, MaxUnavailable: n.sim.maxUnavailable, Soak: n.sim.soak,
		Clock: func() time.Time { return n.World.Now },
	})
}

// publish moves the tag, and has every agent look within the minute, as all do
// when a rack is switched on.
func (s *simulation) publish(version string) {
	s.world.Tag = version
	for _, n := range s.nodes {
		n.Agent().Configure(n.Config)
		n.wake, n.state, n.reason = s.world.Now.Add(time.Minute+time.Duration(s.random.Int64N(int64(time.Minute)))), "", ""
		clear(n.requests)
	}
}

// runUntil runs until done holds for every node that is left.
func (s *simulation) runUntil(done func(*simNode) bool) {
	limit := s.world.Now.Add(12*time.Hour + time.Duration(len(s.nodes)/s.maxUnavailable)*5*time.Minute)
	for {
		i := slices.IndexFunc(s.nodes, func(n *simNode) bool { return !n.gone && !n.isBroken() && !done(n) })
		if i < 0 && !slices.ContainsFunc(s.nodes, (*simNode).willReturn) {
			return
		}
		if s.world.Now = s.world.Now.Add(tick); s.world.Now.After(limit) {
			n := s.nodes[max(i, 0)]
			s.Fatalf("the rollout is stuck at %s, which runs %s and is %s (%s):\n%s", n.name, n.Version(), n.state, n.message, s.status())
		}
		if s.random.IntN(int(20*time.Minute/tick)) == 0 {
			s.outages++
			s.outageEnd = s.world.Now.Add(time.Duration(s.random.Int64N(int64(90 * time.Second))))
		}
		if s.operator != nil && s.world.Now.Unix()%300 == 0 {
			s.operator()
		}
		s.stepAll()
		s.countDown()
		s.checkQuorum()
	}
}

func (s *simulation) stepAll() {
	var steps sync.WaitGroup
	for _, n := range s.nodes {
		if n.gone || n.wake.After(s.world.Now) || !s.hardware(n) {
			continue
		}
		steps.Go(func() {
			r, lived := n.Step(s.Context())
			n.wake, n.state, n.reason, n.message = s.world.Now.Add(r.Next), r.State, r.Reason, r.Message
			if !lived || n.OnTrial() {
				n.wake = s.world.Now.Add(checksTake)
			}
			if n.GoingDown {
				n.wake = s.world.Now.Add(rebootTakes)
			}
		})
	}
	steps.Wait()
}

// countDown holds the fleet to its budget whenever a node goes out. A breakdown counts
// once the rollout could have known of it when it gave out the turns.
func (s *simulation) countDown() {
	const known = 5 * time.Minute
	down, more := 0, false
	for _, n := range s.nodes[etcdMembers:] {
		out := !n.gone && (n.GoingDown || n.OnTrial())
		since, broken := s.broken[n]
		if out || broken && s.world.Now.Sub(since) > known {
			down++
		}
		more, n.wasOut = more || out && !n.wasOut && !broken, out
	}
	if !more {
		return
	}
	if s.mostDown = max(s.mostDown, down); down > s.maxUnavailable {
		s.Fatalf("%d nodes are down at %s:\n%s", down, s.world.Now, s.status())
	}
}

func (s *simulation) checkQuorum() {
	var down []string
	for _, n := range s.nodes[:etcdMembers] {
		if n.GoingDown || n.OnTrial() || n.isBroken() {
			down = append(down, n.name)
		}
	}
	if s.mostMembersDown = max(s.mostMembersDown, len(down)); len(down) > 1 {
		s.Fatalf("the etcd members %v are down together at %s:\n%s", down, s.world.Now, s.status())
	}
}

// watchCordons counts the group's cordoned Nodes at every write, as the API server orders
// them. The function that it returns gives the most at once.
func (s *simulation) watchCordons() (stop func() int) {
	// The product's client would end the watch at its timeout.
	client, err := coreclient.NewForConfig(s.Config(testkube.Admin))
	s.ok(err)
	nodes, err := client.Nodes().List(s.Context(), metav1.ListOptions{Limit: 1})
	s.ok(err)
	watch, err := watchtools.NewRetryWatcherWithContext(s.Context(), nodes.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: client.Nodes().Watch})
	s.ok(err)
	most := make(chan int)
	go func() {
		cordoned, peak := map[string]bool{}, 0
		for event := range watch.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok && strings.HasPrefix(node.Name, s.prefix) && node.Name >= s.nodes[etcdMembers].name {
				if cordoned[node.Name] = true; !node.Spec.Unschedulable || event.Type == "DELETED" {
					delete(cordoned, node.Name)
				}
				peak = max(peak, len(cordoned))
			}
		}
		most <- peak
	}()
	return func() int { watch.Stop(); return <-most }
}
