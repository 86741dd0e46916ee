package fleet

import (
	"fmt"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/fleet/job"
	"github.com/osupgrade/osupgrade/internal/testkit/testkube"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

func undoesOwnCordon(l lab) {
	ctx, v2, a := l.Context(), l.target("2"), l.peer("a", kubernetes.Options{})
	const cordon, uncordon = `{"spec":{"unschedulable":true}}`, `{"spec":{"unschedulable":null}}`
	l.PatchNode(l, a.name, cordon)
	l.ok(a.Acquire(ctx, v2))
	l.ok(a.Release(ctx, v2, reboot.Succeeded))
	l.wantCordon(a.name, true)

	l.PatchNode(l, a.name, uncordon)
	l.ok(a.Acquire(ctx, v2))
	l.ok(a.Report(ctx, reboot.Status{State: reboot.Rebooting}))
	l.wantCordon(a.name, true)
	l.PatchNode(l, a.name, uncordon)
	l.PatchNode(l, a.name, cordon)
	l.ok(a.Report(ctx, reboot.Status{State: reboot.Confirming}))
	l.ok(a.Release(ctx, v2, reboot.Succeeded))
	l.wantCordon(a.name, true)
}

func drainSparesAndNames(l lab) {
	ctx, v2, a := l.Context(), l.target("2"), l.peer("a", kubernetes.Options{})
	tolerant := func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} }
	l.ok(l.Client.Core.RESTClient().Post().AbsPath("/apis/apps/v1/namespaces/default/daemonsets").SetHeader("Content-Type", "application/json").Body([]byte(
		`{"metadata":{"name":"daemon"},"spec":{"selector":{"matchLabels":{"a":"b"}},
		"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"a","image":"registry.example/a"}]}}}}`)).Do(ctx).Error())
	l.AddPod(l, a.name, "daemon", func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" })
	l.AddPod(l, a.name, "bare", func(p *corev1.Pod) { p.OwnerReferences = nil })
	l.AddPod(l, a.name, "slow", func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(600)) })
	l.AddPod(l, a.name, "operator", tolerant)
	remove := func(pod string) {
		l.ok(l.Client.Core.Pods("default").Delete(ctx, pod, *metav1.NewDeleteOptions(0)))
	}

	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonDrain, "(set reboot.drain.force to override): default/bare")
	if pods := l.Pods(l, a.name); len(pods) != 4 {
		l.Fatalf("a drain that cannot finish has evicted pods, and left %v", pods)
	}
	remove("bare")
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonDrain, "pod default/operator to stop")
	l.AddPod(l, a.name, "operator-again", tolerant)
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonDrain, "pod default/slow to stop")
	remove("slow")
	l.ok(a.Acquire(ctx, v2))
	if diff := cmp.Diff([]string{"daemon", "operator-again"}, l.Pods(l, a.name)); diff != "" {
		l.Error(diff)
	}
}

func (l lab) wantPods(node string, want ...string) {
	l.Helper()
	if got := strings.ReplaceAll(strings.Join(l.Pods(l, node), " "), l.prefix, ""); got != strings.Join(want, " ") {
		l.Fatalf("%s has the pods %q, want %q", node, got, want)
	}
}

func drainNarrowedOrOff(l lab) {
	ctx, v2, storage := l.Context(), l.target("2"), l.prefix+"storage"
	p := l.peer("a", kubernetes.Options{Drain: reboot.DrainOptions{Skip: true}})
	l.Kubectl(l, "create", "namespace", storage)
	l.AddPod(l, p.name, l.prefix+"cache")
	l.AddPod(l, p.name, l.prefix+"web")
	// It has no controller, so a drain that saw it would refuse.
	l.AddPod(l, p.name, "disk", func(p *corev1.Pod) { p.Namespace, p.OwnerReferences = storage, nil })
	l.ok(p.Acquire(ctx, v2))
	l.wantCordon(p.name, false)
	l.wantPods(p.name, "cache", "web", "disk")
	l.ok(p.Release(ctx, v2, reboot.Cancelled))

	p.options.Drain = reboot.DrainOptions{PodSelector: "app!=" + l.prefix + "cache", NamespaceSelector: "kubernetes.io/metadata.name notin (" + storage + ")"}
	p = l.restart(p)
	l.wantWait(p.Acquire(ctx, v2), reboot.ReasonDrain, "web to stop")
	l.ok(p.Acquire(ctx, v2))
	l.wantCordon(p.name, true)
	l.wantPods(p.name, "cache", "disk")
}

// kubectl cordon sends nothing for a Node that is cordoned already.
func taintLeavesTheCordon(l lab) {
	ctx, v2, a := l.Context(), l.target("2"), l.peer("a", kubernetes.Options{Drain: reboot.DrainOptions{Taint: true}})
	taints := func() string { return l.Kubectl(l, "get", "node", a.name, "-o", "jsonpath={.spec.taints[*].key}") }
	before := taints()
	l.ok(a.Acquire(ctx, v2))
	if got := taints(); got != before+" osupgrade/draining" {
		l.Fatalf("the taints are %q", got)
	}
	l.Kubectl(l, "cordon", a.name)
	l.Kubectl(l, "taint", "node", a.name, "theirs:NoSchedule")
	l.ok(a.Release(ctx, v2, reboot.Succeeded))
	l.wantCordon(a.name, true)
	if got := taints(); got != "theirs "+before {
		l.Fatalf("the taints are %q", got)
	}
}

func jobDrains(l lab) {
	node := l.prefix + "node"
	l.AddNode(l, node)
	l.AddPod(l, node, l.prefix+"job", func(p *corev1.Pod) { p.Labels["upgrade.cattle.io/controller"] = "it" })
	l.AddPod(l, node, l.prefix+"web")
	drain, err := job.NewDrain(l.Config(testkube.Agent), node, reboot.DrainOptions{})
	l.ok(err)
	drain.Interval = 50 * time.Millisecond
	// run has the host give these answers, and says what it was asked, and in what state the Node was.
	run := func(answers []job.Answer) (story string) {
		last := drain.Around(l.Context(), job.Request{}, func(r job.Request) (answer job.Answer) {
			story += fmt.Sprintf("stage only %v, cordoned %v, %d pods; ", r.StageOnly, l.Node(l, node).Spec.Unschedulable, len(l.Pods(l, node)))
			answer, answers = answers[0], answers[1:]
			return answer
		})
		return fmt.Sprintf("%sexit %d, cordoned %v", story, last.Exit, l.Node(l, node).Spec.Unschedulable)
	}
	done := func(o api.Outcome) job.Answer { return job.Answer{Result: api.Result{Outcome: o}} }
	ended := func(kind fault.Kind) job.Answer { return job.Answer{Exit: int(kind)} }
	for _, c := range []struct {
		answers []job.Answer
		want    string
	}{
		{[]job.Answer{done(api.Unchanged)}, "stage only true, cordoned false, 2 pods; exit 0, cordoned false"},
		{[]job.Answer{ended(fault.Refused)}, "stage only true, cordoned false, 2 pods; exit 3, cordoned false"},
		{[]job.Answer{done(api.Staged), ended(fault.RebootPending)}, "stage only true, cordoned false, 2 pods; stage only false, cordoned true, 1 pods; exit 6, cordoned true"},
		{[]job.Answer{ended(fault.FailedBefore)}, "stage only true, cordoned true, 1 pods; exit 5, cordoned true"},
		{[]job.Answer{done(api.Confirmed)}, "stage only true, cordoned true, 1 pods; exit 0, cordoned false"},
	} {
		if diff := cmp.Diff(c.want, run(c.answers)); diff != "" {
			l.Fatal(diff)
		}
	}
	l.wantPods(node, "job")
}
