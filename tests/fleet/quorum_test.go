package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/fleet/job"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/flatcar"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

const (
	controlPlane = "control-plane"
	etcd         = "etcd"
)

// giveRoles also deletes the Node after the test, since etcd's members are the whole cluster's.
func (l lab) giveRoles(node string, roles ...string) {
	for _, role := range roles {
		l.PatchNode(l, node, fmt.Sprintf(`{"metadata":{"labels":{"node-role.kubernetes.io/%s":"true"}}}`, role))
	}
	l.Cleanup(func() {
		_ = l.Client.Core.Nodes().Delete(context.Background(), node, metav1.DeleteOptions{})
		_ = l.Client.Core.Pods("kube-system").Delete(context.Background(), "etcd-"+node, metav1.DeleteOptions{})
	})
}

// etcdMember has a group of its own, so that no budget protects it.
func (l lab) etcdMember(name string, roles ...string) peer {
	p := l.peer(name, kubernetes.Options{Group: name})
	l.giveRoles(p.name, roles...)
	return p
}

// addEtcdPod adds the mirror of a static pod, as kubeadm and RKE2 label it.
func (l lab) addEtcdPod(node string) {
	l.AddPod(l, node, "etcd-"+node, func(p *corev1.Pod) {
		p.Namespace, p.OwnerReferences = "kube-system", nil
		p.Labels, p.Annotations = map[string]string{"component": "etcd", "tier": "control-plane"}, map[string]string{corev1.MirrorPodAnnotationKey: "1"}
	})
}

func conditionPatch(kind string, status corev1.ConditionStatus) []byte {
	return fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q}]}}`, kind, status)
}

func (l lab) reportEtcdPod(node string, ready corev1.ConditionStatus) {
	_, err := l.Client.Core.Pods("kube-system").Patch(l.Context(), "etcd-"+node, types.StrategicMergePatchType, conditionPatch("Ready", ready), metav1.PatchOptions{}, "status")
	l.ok(err)
}

func (l lab) takesATurn(p peer, target reboot.Target) {
	l.Helper()
	l.ok(p.Acquire(l.Context(), target))
	l.ok(p.Release(l.Context(), target, reboot.Succeeded))
}

func (l lab) wantNoTurn(node string) {
	l.Helper()
	n := l.Node(l, node)
	if n.Labels[kube.LabelClaim] != "" || n.Annotations["osupgrade/etcd-turn"] != "" || n.Annotations[doNotDisrupt] != "" {
		l.Fatalf("%s has %v and %v", node, n.Labels, n.Annotations)
	}
	for _, slot := range l.status().Slots {
		if slot.Claim.Node == node {
			l.Fatalf("%s holds %s", node, slot.Name)
		}
	}
}

func membersInDifferentGroups(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	a, b, c := l.etcdMember("a", etcd), l.etcdMember("b", etcd), l.etcdMember("c", etcd, controlPlane)
	l.ok(a.Acquire(ctx, v2))
	l.wantWait(b.Acquire(ctx, v2), reboot.ReasonQuorum, a.name+" to end its turn")
	l.wantWait(c.Acquire(ctx, reboot.Target{}), reboot.ReasonQuorum, a.name)
	l.wantNoTurn(b.name)
	l.takesATurn(l.peer("worker", kubernetes.Options{}), v2)
	l.ok(a.Release(ctx, v2, reboot.Succeeded))
	l.wantNoTurn(a.name)

	l.Log("a canary keeps its claim while it soaks, which is no turn")
	l.PatchNode(l, c.name, `{"metadata":{"labels":{"osupgrade/claim":"true"}}}`)
	l.ok(c.Report(ctx, reboot.Status{State: reboot.Confirming, Reason: reboot.ReasonSoak}))
	l.takesATurn(b, v2)
}

func cordonedMemberBesideADeadOne(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	cordoned, dead := l.peer("cordoned", kubernetes.Options{}), l.peer("dead", kubernetes.Options{})
	l.giveRoles(cordoned.name, controlPlane)
	l.giveRoles(dead.name, controlPlane)
	l.PatchNode(l, cordoned.name, `{"spec":{"unschedulable":true}}`)
	l.ReportNode(l, dead.name, "", corev1.ConditionUnknown)
	l.wantWait(cordoned.Acquire(ctx, v2), reboot.ReasonQuorum, dead.name+" is NotReady")

	l.Log("the member that is down may reboot")
	l.ok(dead.Acquire(ctx, reboot.Target{}))
	l.wantWait(cordoned.Acquire(ctx, v2), reboot.ReasonQuorum, dead.name+" is NotReady. If it stays down")
	l.ReportNode(l, dead.name, "", corev1.ConditionTrue)
	l.ok(dead.Release(ctx, reboot.Target{}, reboot.Succeeded))
	l.takesATurn(cordoned, v2)
}

func deadMemberWithoutOurLabel(l lab) {
	ctx, v2, a, stranger := l.Context(), l.proven("2"), l.etcdMember("a", controlPlane), l.prefix+"stranger"
	l.AddNode(l, stranger)
	l.giveRoles(stranger, controlPlane)
	l.AddPod(l, a.name, l.prefix+"web")
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonDrain, "web to stop")

	l.Log("it dies during the other's drain")
	l.ReportNode(l, stranger, "", corev1.ConditionUnknown)
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonQuorum, stranger+" is NotReady. If it stays down, repair it, or remove it from etcd and then delete its Node")
	l.wantCordon(a.name, false)
	l.wantNoTurn(a.name)

	l.Log("a single member upgrades")
	l.DeleteNode(l, stranger)
	l.takesATurn(a, v2)
}

func etcdIsDownOnAReadyNode(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	a, b, unlabelled := l.etcdMember("a", controlPlane), l.etcdMember("b", controlPlane), l.etcdMember("unlabelled")
	for _, p := range []peer{a, b, unlabelled} {
		l.addEtcdPod(p.name)
	}
	l.reportEtcdPod(unlabelled.name, corev1.ConditionFalse)
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonQuorum, unlabelled.name+" has an etcd pod that is not Ready")
	l.reportEtcdPod(unlabelled.name, corev1.ConditionTrue)
	l.takesATurn(a, v2)

	l.ok(l.Client.Core.Pods("kube-system").Delete(ctx, "etcd-"+b.name, metav1.DeleteOptions{}))
	l.wantWait(unlabelled.Acquire(ctx, v2), reboot.ReasonQuorum, b.name+" has no etcd pod")
	l.wantNoTurn(unlabelled.name)

	l.Log("RKE2 runs etcd only on the Nodes with that role")
	l.giveRoles(a.name, etcd)
	l.takesATurn(unlabelled, v2)

	l.Log("k3s has no pod, and sets a condition")
	_, err := l.Client.Core.Nodes().PatchStatus(ctx, b.name, conditionPatch("EtcdIsVoter", corev1.ConditionFalse))
	l.ok(err)
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonQuorum, b.name+" is not a healthy voter")
}

// Two agents and a job ask at the same moment, until three turns have been taken.
func membersRace(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	left := []peer{l.etcdMember("a", etcd), l.etcdMember("b", etcd), l.etcdMember("job", etcd)}
	var err error
	left[2].Coordinator, err = kubernetes.NewDrainer(l.Config(testkube.Agent), left[2].name, reboot.DrainOptions{})
	l.ok(err)
	turns := 0
	testkube.Eventually(l, func() error {
		var admitted atomic.Int32
		var all sync.WaitGroup
		for _, p := range left {
			all.Go(func() {
				if p.Acquire(ctx, v2) == nil {
					admitted.Add(1)
				}
			})
		}
		if all.Wait(); admitted.Load() > 1 {
			l.Fatalf("%d members have a turn", admitted.Load())
		}
		for _, p := range left {
			l.ok(p.Release(ctx, v2, reboot.Succeeded))
		}
		if turns += int(admitted.Load()); turns < 3 {
			return errors.New("the members keep each other waiting")
		}
		return nil
	})
}

func flatcarKeepsQuorum(l lab) {
	ctx, node, dead := l.Context(), l.etcdMember("node", controlPlane).name, l.etcdMember("dead", controlPlane).name
	c, err := flatcar.New(l.Config(testkube.Agent), flatcar.Options{Node: node})
	l.ok(err)
	l.ReportNode(l, dead, "", corev1.ConditionUnknown)
	l.wantWait(c.Acquire(ctx, reboot.Target{}), reboot.ReasonLock, "the update operator")
	l.PatchNode(l, node, `{"metadata":{"annotations":{"flatcar-linux-update.v1.flatcar-linux.net/reboot-ok":"true"}}}`)
	l.wantWait(c.Acquire(ctx, reboot.Target{}), reboot.ReasonQuorum, dead+" is NotReady")
	l.ReportNode(l, dead, "", corev1.ConditionTrue)
	l.ok(c.Acquire(ctx, reboot.Target{}))
	l.wantGuard(node, "true", "true")
	l.ok(c.Release(ctx, reboot.Target{}, reboot.Cancelled))
	l.wantNoTurn(node)
}

func jobKeepsQuorum(l lab) {
	node, other := l.etcdMember("node", etcd).name, l.etcdMember("other", etcd)
	drain, err := job.NewDrain(l.Config(testkube.Agent), node, reboot.DrainOptions{})
	l.ok(err)
	drain.Interval = 50 * time.Millisecond
	// run stops the pod after patience, and reports whether the host was told to reboot.
	run := func(patience time.Duration) (rebooted bool) {
		ctx, stop := context.WithTimeout(l.Context(), patience)
		defer stop()
		drain.Around(ctx, job.Request{}, func(r job.Request) job.Answer {
			if rebooted = !r.StageOnly; rebooted {
				return job.Answer{Exit: int(fault.RebootPending)}
			}
			return job.Answer{Result: api.Result{Outcome: api.Staged}}
		})
		return rebooted
	}
	l.ReportNode(l, other.name, "", corev1.ConditionUnknown)
	if run(2 * time.Second) {
		l.Fatal("the job reboots a member beside a dead one")
	}
	l.wantCordon(node, false)
	l.ReportNode(l, other.name, "", corev1.ConditionTrue)
	if !run(4 * time.Minute) {
		l.Fatal("the job does not reboot one of two healthy members")
	}
	l.wantGuard(node, "true", "true")
	l.wantWait(other.Acquire(l.Context(), reboot.Target{}), reboot.ReasonQuorum, "kubectl annotate node "+node+" osupgrade/etcd-turn-")

	l.Log("a failed trial keeps the turn until the node runs its old system")
	for _, back := range []bool{false, true} {
		drain.Around(l.Context(), job.Request{}, func(job.Request) job.Answer { return job.Answer{Exit: int(fault.FailedBefore), Back: back} })
		if err := other.Acquire(l.Context(), reboot.Target{}); (err == nil) != back {
			l.Fatalf("back on the old system: %v, and the other member gets %v", back, err)
		}
	}
	l.wantNoTurn(node)
	l.wantCordon(node, true)
}
