package cluster_test

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestDyingPodUnderARealKubelet(t *testing.T) {
	n := newKubeNode(t, testkube.Options{Controllers: []string{"job"}, Pods: true})
	n.applyPlans()
	n.cluster.Kubectl(t, "apply", "-f", "testdata/cni.yaml")
	n.cluster.Kubectl(t, "patch", "daemonset", "osupgrade", "-n", "osupgrade", "-p", `{"spec":{"template":{"spec":{"nodeSelector":{"agent":"yes"}}}}}`)
	breaksCNI := []vm.File{{Path: "usr/share/breaks-cni"}, {Path: "etc/osupgrade/config.d/50-health.yaml", Data: "health: {timeout: 200s}\n"}}
	v1, v2, v3 := n.release("1.0"), n.release("2.0", breaksCNI...), n.release("3.0", breaksCNI...)
	n.join(v1)
	n.cluster.Kubectl(t, "wait", "daemonset/cni", "--for=jsonpath={.status.numberReady}=1", "--timeout=4m")
	if doctor := n.Try("osupgrade doctor").Stdout; !strings.Contains(doctor, "node:ready") || !strings.Contains(doctor, "pod:default:cni") {
		t.Errorf("doctor does not say what a trial requires:\n%s", doctor)
	}

	t.Log("under the job the host has only the kubelet's credentials")
	n.create(planJob(t, "bad", "hash", v2.Version))
	n.awaitReboot("bad")
	n.WantBoots(1, 2)
	n.wantFallback(2)
	n.wantEnd("bad", batchv1.JobFailed, 5, "failed-before: 2.0")
	n.wantService(false)
	n.cluster.Kubectl(t, "uncordon", nodeName)

	t.Log("the agent halts such a release for the fleet")
	n.cluster.Kubectl(t, "label", "node", nodeName, "agent=yes")
	n.Eventually("test -e /var/lib/osupgrade/cluster/token")
	n.Run("osupgrade upgrade")
	n.Console.Skip()
	n.follow(v3)
	n.wantAgent("1.0", "rebooting", "")
	n.WantBoots(3)
	n.wantFallback(3)
	n.wantAgent("1.0", "rolled-back", "")
	n.wantFleet("Halted: 3.0", "failed on my-node", "kubernetes-node")
	n.wantAllBoots("1 2 1 3 1")
}

// wantFallback follows a trial in which the Node is Ready and the DaemonSet's pod dies.
func (n *kubeNode) wantFallback(id int) {
	n.t.Helper()
	n.WaitShell()
	n.wantReady()
	n.WantBoots(1)
	n.WaitShell()
	n.WantFailed(id, "checks")
	history := n.Run("osupgrade history")
	n.t.Log(history)
	if !strings.Contains(history, "pod:default:cni") || !strings.Contains(history, "keeps crashing") {
		n.t.Fatal("the history does not name the pod")
	}
}
