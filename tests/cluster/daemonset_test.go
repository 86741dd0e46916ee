package cluster_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestDaemonSetUnderARealKubelet(t *testing.T) {
	n := newKubeNode(t, testkube.Options{Pods: true})
	v1, v2 := n.release("1.0"), n.release("2.0")
	// No pod starts in this one, and the Service's address leads nowhere.
	podless := n.release("3.0",
		vm.File{Path: "etc/systemd/system/containerd.service", Link: "/dev/null"},
		vm.File{Path: "etc/systemd/system/kube-proxy.socket", Link: "/dev/null"},
		vm.File{Path: "etc/osupgrade/config.d/50-health.yaml", Data: "health: {timeout: 100s, ignore: [kubelet]}\n"})
	n.join(v1)

	t.Log("a node with no setting of its own joins the fleet")
	n.wantAgent("1.0", "idle", "")
	n.WantOutput("ls -l /var/lib/osupgrade/cluster/token | cut -c -15", "-rw------- 1 ro")

	t.Log("the ConfigMap names a good image: the node drains, reboots and soaks")
	n.addWorkload("web")
	n.Console.Skip()
	n.follow(v2)
	n.wantAgent("1.0", "rebooting", "")
	n.wantService(false)
	n.WantBoots(2)
	n.WaitShell()
	n.wantAgent("2.0", "confirming", "soak")
	n.wantFleet("Canary: my-node has to stay healthy on 2.0")
	n.wantAgent("2.0", "idle", "")
	n.WantVersion(v2)

	t.Log("the agent reports a trial in which no pod starts, and halts the image")
	n.Console.Skip()
	n.follow(podless)
	n.wantAgent("2.0", "rebooting", "")
	// An orderly shutdown ends the pod, and its own token with it.
	n.cluster.Kubectl(t, "delete", "pods", "--all", "-n", "osupgrade", "--force")
	n.WantBoots(3)
	n.WaitShell()
	n.wantAgent("3.0", "confirming", "check")
	n.WantBoots(2)
	n.WaitShell()
	n.wantAgent("2.0", "rolled-back", "")
	n.WantFailed(3, "checks")
	n.wantFleet("Halted: 3.0", "failed on my-node", "kubernetes-node")
	n.addWorkload("web")
	n.wantService(true)
	n.wantAllBoots("1 2 3 2")

	t.Log("a new pod renews the token")
	n.Eventually("test /var/lib/osupgrade/cluster/token -nt /run/osupgrade/boot.json")
	t.Logf("its memory: %s", n.Run(`grep -E 'VmRSS|RssAnon' $(grep -ls 'hand[o]ver' /proc/[0-9]*/cmdline | sed s/cmdline/status/)`))
}

func (n *kubeNode) follow(r vm.Release) {
	settings := fmt.Sprintf("image: %s\ninterval: 5s\nreboot: {kubernetes: {soak: 30s}}\n", r.Name)
	patch, err := json.Marshal(map[string]map[string]string{"data": {"config.yaml": settings}})
	testenv.Check(n.t, err)
	n.cluster.Kubectl(n.t, "patch", "configmap", "osupgrade", "-n", "osupgrade", "-p", string(patch))
}

// wantAgent waits for what the host's agent says on the Node.
func (n *kubeNode) wantAgent(version, state, waiting string) {
	n.t.Helper()
	testkube.Eventually(n.t, func() error {
		node := n.cluster.Node(n.t, nodeName)
		if node.Labels["osupgrade/version"] != version || node.Labels["osupgrade/state"] != state || node.Annotations["osupgrade/waiting"] != waiting {
			return fmt.Errorf("the Node has %v and %v", node.Labels, node.Annotations)
		}
		return nil
	})
	n.t.Logf("%s is %s %s", version, state, waiting)
}

func (n *kubeNode) wantFleet(says ...string) {
	n.t.Helper()
	status := n.lab.Osupgrade("fleet", "status", "--kubeconfig", n.cluster.Kubeconfig(n.t, testkube.Admin)).String()
	n.t.Log(status)
	for _, want := range says {
		if !strings.Contains(status, want) {
			n.t.Fatalf("fleet status does not say %q", want)
		}
	}
}
