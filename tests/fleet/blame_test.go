package fleet

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

func (m *member) wantHalt(want bool) {
	m.l.Helper()
	halts := m.l.status().Halts
	if got := slices.ContainsFunc(halts, func(h kube.Halt) bool { return h.Version == m.World.Tag }); got != want {
		m.l.Fatalf("%s: the halts are %+v", m.name, halts)
	}
}

// runToReboot stops before the machine goes down.
func (m *member) runToReboot() {
	m.l.Helper()
	for range 100 {
		r, _ := m.Step(m.l.Context())
		if m.GoingDown {
			return
		}
		m.World.Now = m.World.Now.Add(r.Next)
	}
	m.l.Fatal("it never reboots")
}

func dataFails(context.Context) error {
	return &health.Failure{Output: "it takes no writes", Reason: state.NodeFault}
}

func onlyTheImagesFaultHalts(l lab) {
	for name, c := range map[string]struct {
		befall func(*member)
		halts  bool
	}{
		"data":   {befall: func(m *member) { m.checks = []health.Check{{Name: "data", Run: dataFails}} }},
		"menu":   {befall: func(m *member) { m.runToReboot(); m.BootFromMenu(1) }},
		"before": {befall: func(m *member) { m.Sick = true }},
		"after":  {befall: func(m *member) { m.runToReboot(); m.Sick = true }, halts: true},
	} {
		world := testmachine.NewWorld(l.T, name+"-"+l.prefix+"0")
		first, second := l.memberOf(world, name+"1"), l.memberOf(world, name+"2")
		c.befall(first)
		first.runUntil(reboot.RolledBack, "")
		first.wantInService()
		if first.wantHalt(c.halts); !c.halts {
			second.runToReboot()
			second.runUntil(reboot.Idle, "")
			l.wantVersion(second)
		}
	}
}

func (l lab) wantVersion(m *member) {
	l.Helper()
	if m.Version() != m.World.Tag {
		l.Fatalf("%s runs %s", m.name, m.Version())
	}
}

// readyCheck is the real one, with no kubelet. Each of the trials signs in with the next of
// these kubeconfigs, and those after them with the member's own.
func (m *member) readyCheck(kubeconfigs ...string) {
	m.checks = []health.Check{{Name: cluster.Name, Run: func(ctx context.Context) error {
		c := m.Config
		if len(kubeconfigs) > 0 {
			c.Reboot.Kubernetes.Kubeconfig, kubeconfigs = kubeconfigs[0], kubeconfigs[1:]
		}
		duty := &cluster.Duty{
			Config: func() (config.Config, error) { return c, nil },
			Host:   cluster.Host{Root: m.l.TempDir(), BootID: func() (string, error) { return m.BootID(), nil }, Uptime: live.Uptime, Clock: time.Now},
		}
		// An older release has armed the trial, and noted nothing.
		return health.CheckOf(duty, state.Arming{}, duty.Config).Run(ctx)
	}}}
}

// runUntilEnd goes on through fallbacks that are tried again.
func (m *member) runUntilEnd() {
	for range 3 {
		m.runToReboot()
		m.Boot()
		if m.Confirm(m.checks...); !m.GoingDown {
			m.runUntil(reboot.Idle, "")
			return
		}
		m.Boot()
	}
	m.runUntil(reboot.RolledBack, "")
}

func apiServerAway(l lab) {
	down, refused := l.TempDir()+"/down", l.Kubeconfig(l, "nobody")
	l.ok(os.WriteFile(down, l.KubeconfigAt(l, testkube.Agent, l.closedAddress()), 0o600))
	content, err := os.ReadFile(refused)
	l.ok(err)
	l.ok(os.WriteFile(refused, []byte(strings.Replace(string(content), "user: {}", "user: {token: expired}", 1)), 0o600))
	member := func(name string) *member { return l.memberOf(testmachine.NewWorld(l.T, name+"-"+l.prefix+"0"), name) }

	l.Log("an outage, and then a token that has expired in it")
	m := member("outage")
	m.readyCheck(down, refused)
	m.runUntilEnd()
	l.wantVersion(m)
	if m.wantHalt(false); len(m.Tried) != 3 || len(m.Status().Quarantine) > 0 {
		l.Fatalf("it tried %v, and has %+v", m.Tried, m.Status())
	}

	l.Log("an image that cuts the node off")
	m = member("cutoff")
	m.readyCheck(down, down, down)
	m.runUntilEnd()
	m.wantHalt(true)
	l.wantStatus("in 3 trials in a row")

	l.Log("an image whose kubelet does not come up")
	m = member("kubelet")
	m.readyCheck()
	m.runToReboot()
	l.ReportNode(l, m.name, m.BootID(), corev1.ConditionTrue)
	m.runUntil(reboot.RolledBack, reboot.ReasonNode)
	if m.wantHalt(true); len(m.Tried) != 1 {
		l.Fatalf("it tried %v", m.Tried)
	}
}

// withClock lets the coordinator go by the machine's time.
func (m *member) withClock(soak time.Duration) *member {
	m.Config.Reboot.Kubernetes.Soak = soak
	m.Connect = func(r config.Reboot, bootID string) (reboot.Coordinator, error) {
		return kubernetes.New(m.l.NodeConfig(m.l, m.name), kubernetes.Options{
			Node: m.name, BootID: bootID, Group: r.Kubernetes.Group, Soak: r.Kubernetes.Soak, Clock: func() time.Time { return m.World.Now },
		})
	}
	return m
}

func agentWatchesItsSoak(l lab) {
	for name, befall := range map[string]func(*member){
		"well": nil,
		"ill":  func(m *member) { m.Sick = true },
		"undone": func(m *member) {
			_, err := m.Node.Rollback(l.Context(), 0)
			l.ok(err)
		},
	} {
		m := l.memberOf(testmachine.NewWorld(l.T, name+"-"+l.prefix+"0"), name).withClock(20 * time.Minute)
		began := m.runUntil(reboot.Confirming, reboot.ReasonSoak).Since
		m.wantInService()
		if befall != nil {
			befall(m)
		}
		for r := (agent.Report{Pending: began}); !r.Pending.IsZero(); r, _ = m.Step(l.Context()) {
			m.World.Now = m.World.Now.Add(time.Minute)
		}
		if m.wantHalt(befall != nil); (m.World.Now.Sub(began) >= 20*time.Minute) != (befall == nil) {
			l.Errorf("%s: the soak ended after %s", name, m.World.Now.Sub(began))
		}
	}
}

func unusedSlotIsGivenBack(l lab) {
	m := l.member("good")
	m.Inhibited = true
	began := m.runUntil(reboot.Waiting, reboot.ReasonInhibitor).Since
	l.wantCordon(m.name, true)
	var r agent.Report
	for !strings.Contains(r.Message, "given back") && m.World.Now.Sub(began) < time.Hour {
		m.World.Now = m.World.Now.Add(time.Minute)
		r, _ = m.Step(l.Context())
	}
	m.wantInService()
	if status := m.Status(); m.World.Now.Sub(began) > 11*time.Minute || status.Next != *status.Booted || !strings.Contains(r.Message, "a backup") {
		l.Fatalf("after %s, deployment %d is next: %s", m.World.Now.Sub(began), status.Next, r.Message)
	}

	l.Log("a node that is held back while it waits does not reboot when the inhibitor ends")
	m.World.Now = m.World.Now.Add(11 * time.Minute)
	m.runUntil(reboot.Waiting, reboot.ReasonInhibitor)
	l.wantCordon(m.name, true)
	l.Kubectl(l, "label", "node", m.name, kube.LabelHold+"=true")
	m.Inhibited = false
	m.runUntil(reboot.Waiting, reboot.ReasonPaused)
	if m.wantInService(); m.Reboots > 0 {
		l.Fatal("it has rebooted")
	}
}

func soakOnAnotherSystemProvesNothing(l lab) {
	world := testmachine.NewWorld(l.T, "good-"+l.prefix+"0")
	first, second := l.memberOf(world, "first").withClock(20*time.Minute), l.memberOf(world, "second").withClock(20*time.Minute)
	first.runUntil(reboot.Confirming, reboot.ReasonSoak)
	first.BootFromMenu(1)
	first.runUntil(reboot.Paused, "")
	first.wantHalt(false)
	second.runUntil(reboot.Confirming, reboot.ReasonSoak)
}
