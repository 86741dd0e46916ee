package fleet

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// member is a simulated machine whose agent is in the cluster.
type member struct {
	*testmachine.Machine
	l    lab
	name string
	// checks are added to a trial's.
	checks []health.Check
}

func (l lab) member(tag string) *member {
	return l.memberOf(testmachine.NewWorld(l.T, tag+"-"+l.prefix+"0"), "node")
}

// memberOf signs in with a kubeconfig, and not with the credentials that the DaemonSet leaves.
func (l lab) memberOf(world *testmachine.World, name string) *member {
	m := &member{Machine: testmachine.New(world), l: l, name: l.prefix + name}
	l.AddNode(l, m.name)
	m.Config.Reboot.Coordinator = config.CoordinatorKubernetes
	k := &m.Config.Reboot.Kubernetes
	k.Kubeconfig, k.Node, k.Group = l.Kubeconfig(l, testkube.Agent), m.name, l.prefix+"group"
	return m
}

// runUntil returns the first report in that state, with that reason.
func (m *member) runUntil(state reboot.State, reason reboot.Reason) (r agent.Report) {
	m.l.Helper()
	for range 500 {
		if r, _ = m.Step(m.l.Context()); r.State == state && r.Reason == reason {
			return r
		}
		if m.GoingDown {
			m.Boot()
		} else if m.OnTrial() {
			m.Confirm(m.checks...)
		}
		m.World.Now = m.World.Now.Add(max(r.Next, 30*time.Second))
	}
	m.l.Fatalf("never %s (%s), but %+v", state, reason, r)
	return r
}

func (m *member) wantInService() {
	m.l.Helper()
	m.l.wantCordon(m.name, false)
	for _, slot := range m.l.status().Slots {
		if slot.Claim.Node == m.name {
			m.l.Fatalf("it still holds %s", slot.Name)
		}
	}
}

// guardedPod adds a pod with a budget that allows nothing, and returns their name.
func (m *member) guardedPod() string {
	l, name := m.l, m.l.prefix+"db"
	l.AddPod(l, m.name, name)
	l.Kubectl(l, "create", "poddisruptionbudget", name, "--selector=app="+name, "--min-available=1")
	l.Kubectl(l, "wait", "poddisruptionbudget/"+name, "--for=jsonpath={.status.currentHealthy}=1", "--timeout=4m")
	return name
}

func budgetAllowsNothing(l lab) {
	m := l.member("good")
	name := m.guardedPod()
	blocker := fmt.Sprintf("pod default/%s (the disruption budget %[1]s needs 1 healthy pods and has 1 currently)", name)
	began := m.runUntil(reboot.Draining, reboot.ReasonDrain).Since
	l.wantCordon(m.name, true)
	if a := l.Node(l, m.name).Annotations; a[kube.AnnotationMessage] != "waiting for "+blocker || a[kube.AnnotationSince] != kube.Timestamp(began) {
		l.Fatalf("the Node says %v", a)
	}

	r := m.runUntil(reboot.Waiting, reboot.ReasonDrain)
	if took := m.World.Now.Sub(began); !strings.Contains(r.Message, "timed out after 10m") || !strings.Contains(r.Message, blocker) || took.Round(2*time.Minute) != 10*time.Minute {
		l.Fatalf("after %s: %s", took, r.Message)
	}
	m.wantInService()

	l.Kubectl(l, "delete", "poddisruptionbudget", name)
	m.runUntil(reboot.Idle, "")
	m.wantInService()
	if m.Reboots != 1 || m.Version() != m.World.Tag || len(l.Pods(l, m.name)) > 0 {
		l.Fatalf("it runs %s after %d reboots, with pods %v", m.Version(), m.Reboots, l.Pods(l, m.name))
	}
}

func drainOutlastsTheWindow(l lab) {
	m := l.member("good")
	window, err := reboot.ParseWindow("12:00-12:05")
	l.ok(err)
	m.Config.Reboot.Schedule.Windows = []reboot.Window{window}
	name := m.guardedPod()
	m.runUntil(reboot.Draining, reboot.ReasonDrain)

	l.Kubectl(l, "delete", "poddisruptionbudget,pod", name)
	m.World.Now = m.World.Now.Add(5 * time.Minute)
	m.runUntil(reboot.Waiting, agent.ReasonWindow)
	m.wantInService()
	if status := m.Status(); m.Reboots != 0 || status.Next != *status.Booted {
		l.Fatalf("outside the window: %d reboots, deployment %d armed", m.Reboots, status.Next)
	}
}

func eventsTellTheStory(l lab) {
	m := l.member("bad")
	m.runUntil(reboot.RolledBack, "")
	m.wantInService()
	m.World.Tag = "good-" + l.prefix + "0"
	m.runUntil(reboot.Idle, "")

	events := l.Kubectl(l, "get", "events", "--field-selector=involvedObject.name="+m.name,
		"--sort-by=.metadata.resourceVersion", "-o", "jsonpath={range .items[*]}{.type}:{.reason} {end}")
	want := "Normal:OSUpgradeStaging Normal:OSUpgradeRebooting Warning:OSUpgradeRolledBack " +
		"Normal:OSUpgradeStaging Normal:OSUpgradeRebooting Normal:OSUpgradeConfirming Normal:OSUpgradeIdle "
	if diff := cmp.Diff(want, events); diff != "" {
		l.Error(diff)
	}
	messages := l.Kubectl(l, "get", "events", "--field-selector=reason=OSUpgradeRebooting,involvedObject.name="+m.name,
		"-o", `jsonpath={range .items[*]}{.message}{"\n"}{end}`)
	if !regexp.MustCompile(`(?m)^rebooting into ` + m.World.Tag + ` \(.*\d files? changed.*\)$`).MatchString(messages) {
		l.Errorf("no Event says what the upgrade changes:\n%s", messages)
	}
	if row := strings.Fields(l.Kubectl(l, "get", "node", m.name, "--no-headers", "-L", "osupgrade/version,osupgrade/state")); !cmp.Equal(row[len(row)-2:], []string{m.World.Tag, "idle"}) {
		l.Errorf("kubectl shows %v", row)
	}
}
