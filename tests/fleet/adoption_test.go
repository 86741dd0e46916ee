package fleet

import (
	"errors"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/adoption"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// adoptee is a worker with one pod. It has only its kubelet's credentials, and no setting names its Node.
type adoptee struct {
	*member
	kubelet *kubelet
	machine adoption.Machine
}

func (l lab) adoptee(name string) adoptee {
	m := l.memberOf(testmachine.NewWorld(l.T, name+"-"+l.prefix+"0"), name)
	m.Config.Reboot = config.Default().Reboot
	m.Config.Reboot.Kubernetes.Kubeconfig, m.Config.Interval = l.TempDir()+"/none", 0
	k := l.kubeletOf(m.name, &m.Config, &m.World.Now, m.BootID)
	l.AddPod(l, m.name, m.name+"-web")
	return adoptee{m, k, adoption.Machine{Host: k.duty.Host, Record: l.TempDir() + "/drain.json", Interval: 50 * time.Millisecond}}
}

func (a adoptee) drain() (api.Result, error) {
	return a.machine.Drain(a.l.Context(), a.Config, api.Result{Outcome: api.Armed, Message: "2 is armed"})
}

func (a adoptee) wantDrained(drained bool) {
	a.l.Helper()
	a.l.wantCordon(a.name, drained)
	if node := a.l.Node(a.l, a.name); (a.machine.Drained() == a.name) != drained || !drained && len(node.Annotations) > 0 {
		a.l.Fatalf("the record names %q, and the Node has %v", a.machine.Drained(), node.Annotations)
	}
}

func (a adoptee) wantNoReboot(says string) {
	a.l.Helper()
	_, err := a.drain()
	for _, words := range []string{"2 is armed, but the machine was not rebooted", says, "kubectl drain "} {
		if !errors.Is(err, fault.Later) || !strings.Contains(err.Error(), words) {
			a.l.Fatalf("got %v, want %q", err, words)
		}
	}
	a.wantDrained(false)
}

func adoptionDrainsAndTheAgentUncordons(l lab) {
	a := l.adoptee("worker")
	step := func() reboot.State {
		a.Agent().Uncordon = a.machine.ReleaseAfterReboot
		r, _ := a.Step(l.Context())
		return r.State
	}
	l.AddPod(l, a.name, a.name+"-cni", func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" })
	_, err := a.Node.Upgrade(l.Context(), flow.Request{Trigger: flow.Explicit, Image: a.World.Image(a.World.Tag)})
	l.ok(err)
	r, err := a.drain()
	if l.ok(err); !strings.Contains(r.Message, "after a fallback, run `osupgrade repair --release`") {
		l.Errorf("the message is %q", r.Message)
	}
	l.wantPods(a.name, "worker-cni")
	step()
	a.wantDrained(true)

	a.Boot()
	if state := step(); state != reboot.Confirming {
		l.Fatalf("the agent is %s in the trial", state)
	}
	a.wantDrained(true)

	// The agent says so if it cannot uncordon the Node, and tries again.
	a.Confirm()
	a.kubelet.write(kubeadmKubeconfig, "broken")
	if state := step(); state != reboot.Failing {
		l.Fatalf("the agent is %s without credentials", state)
	}
	a.kubelet.write(kubeadmKubeconfig, string(l.KubeletKubeconfig(l, a.name, l.Address)))
	step()
	a.wantDrained(false)
}

func adoptionFindsCredentials(l lab) {
	// The kubelet's own cannot see the other members of etcd.
	a := l.adoptee("server")
	l.giveRoles(a.name, controlPlane)
	a.wantNoReboot("forbidden")
	admin := string(l.KubeconfigAt(l, testkube.Admin, l.Address))
	for _, file := range []string{"etc/kubernetes/admin.conf", "etc/rancher/k3s/k3s.yaml", "etc/rancher/rke2/rke2.yaml", "configured"} {
		if a.kubelet.write(file, admin); file == "configured" {
			a.Config.Reboot.Kubernetes.Kubeconfig = a.kubelet.path(file)
		}
		_, err := a.drain()
		l.ok(err)
		l.wantPods(a.name)
		a.wantDrained(true)
		// This is the way back after a fallback.
		_, err = a.machine.Release(l.Context(), a.Config)
		l.ok(err)
		a.wantDrained(false)
		a.kubelet.write(file, "no longer valid")
	}

	// Somebody else's cordon stays.
	a = l.adoptee("cordoned")
	l.PatchNode(l, a.name, `{"spec":{"unschedulable":true}}`)
	_, err := a.drain()
	l.ok(err)
	_, err = a.machine.Release(l.Context(), a.Config)
	l.ok(err)
	l.wantCordon(a.name, true)
}

func adoptionThatCannotDrain(l lab) {
	a := l.adoptee("guarded")
	a.Config.Reboot.Drain.Timeout = time.Second
	pod := a.guardedPod()
	a.wantNoReboot("the disruption budget " + pod)
	l.Kubectl(l, "delete", "poddisruptionbudget,pod", pod)

	a = l.adoptee("namesake")
	l.ReportNode(l, a.name, "another machine's boot", corev1.ConditionTrue)
	a.wantNoReboot("may be another machine")
	l.ok(os.Remove(a.kubelet.path(kubeadmKubeconfig)))
	a.wantNoReboot("no kubeconfig")

	// A kubeconfig that is left over makes no Kubernetes node.
	a = l.adoptee("former")
	a.kubelet.stopped.Store(true)
	_, err := a.drain()
	l.ok(err)
	a.wantDrained(false)
	l.wantPods(a.name, "former-web")
}
