package vm_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/internal/testkit/testlock"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

const agentPID = "$(systemctl show --property MainPID --value osupgrade)"

// member is a guest with a Node in a real cluster. The test is its kubelet.
type member struct {
	*vm.Node
	t       *testing.T
	cluster *testkube.Cluster
}

func joinCluster(t *testing.T, lab *vm.Lab, r vm.Release) member {
	cluster := testkube.Start(t, testkube.Options{IPs: []net.IP{net.ParseIP(qemu.Host)}})
	cluster.AddNode(t, "guest")
	return member{lab.Install(r, vm.Options{
		Layout:  "snapshot",
		Machine: qemu.Config{Forwards: map[int]string{6443: cluster.Address}},
		Etc: []vm.File{
			{Path: "osupgrade/kubeconfig", Data: string(cluster.KubeconfigAt(t, testkube.Agent, qemu.Host+":6443")), Mode: 0o600},
			{Path: "osupgrade/config.yaml", Data: "interval: 5s\nmetrics: {textfile: /run/osupgrade.prom}\n" +
				"reboot: {coordinator: kubernetes, kubernetes: {node: guest}}\n"},
		},
	}), t, cluster}
}

func (m member) reportReady() {
	m.cluster.ReportNode(m.t, "guest", m.Run("cat /proc/sys/kernel/random/boot_id"), corev1.ConditionTrue)
}

func (m member) wantNode(version, state string, cordoned bool) {
	m.t.Helper()
	testkube.Eventually(m.t, func() error {
		n := m.cluster.Node(m.t, "guest")
		if n.Labels["osupgrade/version"] != version || n.Labels["osupgrade/state"] != state || n.Spec.Unschedulable != cordoned {
			return fmt.Errorf("the Node has %v and %v, and is cordoned: %v", n.Labels, n.Annotations, n.Spec.Unschedulable)
		}
		return nil
	})
}

func logAgentMemory(t *testing.T, n *vm.Node, when string) {
	t.Helper()
	t.Logf("the agent's memory %s: %s", when, strings.Join(strings.Fields(n.Run("grep -E 'VmRSS|RssAnon' /proc/"+agentPID+"/status")), " "))
}

func TestAgentUpgradesANode(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	n := lab.Install(lab.ReleaseAs("stable", "1.0.0"), vm.Options{
		Layout: "snapshot",
		Etc:    []vm.File{{Path: "osupgrade/config.yaml", Data: "interval: 5s\nreboot: {coordinator: none}\n"}},
	})
	n.Boot()

	n.Console.Skip()
	v2 := lab.ReleaseAs("stable", "2.0.0")
	n.WantBoots(2)
	n.WaitUp()
	n.WantVersion(v2)
	n.Eventually("systemctl show --property StatusText osupgrade | grep -q idle")
}

func TestAgentFollowsATagInACluster(t *testing.T) {
	vm.Long(t)
	lab, ctx := vm.NewLab(t, debian.Small), t.Context()
	m := joinCluster(t, lab, lab.ReleaseAs("stable", "1.0.0"))
	m.cluster.AddPod(t, "guest", "web")
	m.cluster.AddNode(t, "other")
	other, err := kubernetes.New(m.cluster.Config(testkube.Agent), kubernetes.Options{Node: "other"})
	testenv.Check(t, err)
	testenv.Check(t, other.Acquire(ctx, reboot.Target{}))
	m.Boot()
	m.reportReady()
	m.wantNode("1.0.0", "idle", false)

	v2 := lab.ReleaseAs("stable", "2.0.0")
	const wait = "a turn in group default, held by other since "
	m.wantNode("1.0.0", "waiting", false)
	for _, where := range []string{
		"osupgrade status --json", "systemctl show --property StatusText osupgrade",
		"journalctl -o cat OSUPGRADE_WAITING=lock", "cat /run/osupgrade.prom",
	} {
		wantIn(t, m.Run(where), wait)
	}
	wantIn(t, m.cluster.Node(t, "guest").Annotations["osupgrade/message"], wait)
	if s := m.Status(); s.Next != 1 || s.Deployment(2).State != "staged" {
		m.Fatalf("it should be staged, and not armed out of turn: %+v", s)
	}
	logAgentMemory(t, m.Node, "after staging")

	m.Console.Skip()
	m.Run("kill -KILL " + agentPID)
	testenv.Check(t, other.Release(ctx, reboot.Target{}, reboot.Cancelled))
	m.WantBoots(2)
	m.WaitUp()
	m.Eventually("osupgrade status | grep -q 'health check kubernetes-node'")
	m.wantNode("2.0.0", "confirming", true)
	if pods := m.cluster.Pods(t, "guest"); len(pods) > 0 {
		t.Errorf("it rebooted under %v", pods)
	}
	m.reportReady()
	m.WantVersion(v2)
	m.wantNode("2.0.0", "idle", false)
	logAgentMemory(t, m.Node, "when idle")

	m.Console.Skip()
	bad := lab.ReleaseAs("stable", "3.0.0", brokenInit)
	m.WantBoots(3, 3, 2)
	m.WaitUp()
	m.reportReady()
	m.wantNode("2.0.0", "rolled-back", false)
	m.WantVersion(v2)
	m.WantFailed(3, "no-boot")
	if w, ok := errors.AsType[*reboot.Wait](other.Acquire(ctx, reboot.Target{Digest: bad.Digest})); !ok || w.Reason != reboot.ReasonHalted {
		t.Errorf("the next node is told: %v", w)
	}

	admin := m.cluster.Kubeconfig(t, testkube.Admin)
	status := lab.Osupgrade("fleet", "status", "--kubeconfig", admin).String()
	t.Logf("%s\n%s", status, m.Run("journalctl -u osupgrade -o short-iso --no-hostname"))
	wantIn(t, status, "Halted: 3.0.0 ("+bad.Digest+") failed on guest")
	wantIn(t, lab.Osupgrade("fleet", "resume", "--kubeconfig", admin).String(), "exit 0", "lifted the halt on 3.0.0")
	testkube.Eventually(t, func() error { return other.Acquire(ctx, reboot.Target{Digest: bad.Digest}) })
}

func TestAgentFinishesARebootUnderFleetLock(t *testing.T) {
	vm.Long(t)
	lab, lock := vm.NewLab(t, debian.Small), testlock.Start(t, http.StatusLocked)
	v1, bad := lab.Release("1.0.0"), lab.Release("2.0.0", brokenInit)
	n := lab.Install(v1, vm.Options{
		Layout:  "snapshot",
		Machine: qemu.Config{Forwards: map[int]string{8080: lock.Listener.Addr().String()}},
		Etc:     []vm.File{{Path: "osupgrade/config.yaml", Data: "reboot: {coordinator: fleetlock, fleetlock: {url: 'http://" + qemu.Host + ":8080'}}\n"}},
	})
	n.Offline("upgrade", "--stage-only", bad.Name)
	lock.SetHolder("other")
	n.Boot()
	// Staging runs in this process, and may share its disk with etcd.
	n.WantOutput("p="+agentPID+"; cut -d' ' -f19 /proc/$p/stat; ionice -p $p; cat /sys/fs/cgroup/system.slice/osupgrade.service/memory.max",
		"10\nbest-effort: prio 7\n1073741824")
	logAgentMemory(t, n, "with nothing to follow")

	n.Run("echo 'rebot: {}' > /etc/osupgrade/config.d/typo.yaml")
	n.WantExit(1, "systemctl reload osupgrade")
	n.Run("rm /etc/osupgrade/config.d/typo.yaml; systemctl reload osupgrade")
	n.Eventually("test $(journalctl -u osupgrade | grep -c 'the coordinator is fleetlock') = 2")

	n.Run("systemd-run --unit backup systemd-inhibit --what shutdown --who backup --why copying sleep infinity")
	n.Eventually("systemd-inhibit --list | grep -q copying")
	wantIn(t, n.WantExit(4, "osupgrade upgrade --reboot "+bad.Name).Stderr, "held by other", "the agent will complete the reboot")
	lock.SetHolder("")
	n.Eventually(`osupgrade status --json | grep -q 'inhibitor of .*backup'`)
	id := n.Run("systemd-id128 machine-id --app-specific=de35106b6ec24688b63afddaa156679b")

	n.Console.Skip()
	n.Send("systemctl stop backup")
	n.WantBoots(2, 2, 1)
	n.WaitUp()
	n.Eventually("osupgrade status --json | grep -q 'repair --release'")
	if holder := lock.Holder(); holder != id {
		t.Fatalf("after the fallback %q has the lock, and this node is %s", holder, id)
	}
	t.Log(n.Run("osupgrade status"))
	n.Run("osupgrade repair --release")
	if holder := lock.Holder(); holder != "" {
		t.Fatalf("%s still has the lock", holder)
	}
	n.Eventually("systemctl show --property StatusText osupgrade | grep -q 'rolled-back: 2.0.0 failed'")
	n.WantOutput("systemctl show --property NRestarts --value osupgrade", "0")
}
