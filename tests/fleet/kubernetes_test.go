package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

func admitsMaxUnavailable(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	var peers []peer
	for i := range 12 {
		peers = append(peers, l.peer(fmt.Sprint(i), kubernetes.Options{MaxUnavailable: 3}))
	}
	answers := make([]error, len(peers))
	var all sync.WaitGroup
	for i, p := range peers {
		all.Go(func() {
			for range 5 {
				answers[i] = p.Acquire(ctx, v2)
			}
		})
	}
	all.Wait()
	var holders, waiters []peer
	for i, p := range peers {
		l.wantCordon(p.name, answers[i] == nil)
		if answers[i] == nil {
			holders = append(holders, p)
		} else {
			waiters = append(waiters, p)
		}
	}
	if len(holders) != 3 {
		l.Fatalf("%d nodes have a turn: %v", len(holders), answers)
	}
	l.wantWait(waiters[0].Acquire(ctx, v2), reboot.ReasonLock, holders[0].name+" since")
	l.ok(waiters[1].Release(ctx, v2, reboot.Cancelled))
	l.wantWait(waiters[0].Acquire(ctx, v2), reboot.ReasonLock, "held by")
	l.ok(l.peer("other", kubernetes.Options{Group: "2"}).Acquire(ctx, v2))

	l.ok(holders[0].Release(ctx, v2, reboot.Succeeded))
	l.wantWait(l.peer("strict", kubernetes.Options{MaxUnavailable: 2}).Acquire(ctx, v2), reboot.ReasonLock, "held by")
	l.ok(waiters[0].Acquire(ctx, v2))
}

func deletedAndDeadHolders(l lab) {
	// A reboot that tries nothing has no image to halt.
	ctx, v2 := l.Context(), reboot.Target{}
	nextYear := kubernetes.Options{Clock: func() time.Time { return time.Now().AddDate(1, 0, 0) }}
	a, b, c := l.peer("a", kubernetes.Options{}), l.peer("b", nextYear), l.peer("c", kubernetes.Options{})
	l.ok(a.Acquire(ctx, v2))
	l.ReportNode(l, a.name, "", corev1.ConditionUnknown)
	l.wantWait(b.Acquire(ctx, v2), reboot.ReasonLock, "held by "+a.name)

	l.DeleteNode(l, a.name)
	l.wantWaitSoon(b, v2, reboot.ReasonLock, "deleted node "+a.name)
	l.ok(b.Acquire(ctx, v2))

	// A Node that registers again keeps its slot only if it still wants it.
	l.DeleteNode(l, b.name)
	l.AddNode(l, b.name)
	b = l.restart(b)
	l.ok(b.Acquire(ctx, v2))
	l.wantWait(c.Acquire(ctx, v2), reboot.ReasonLock, "held by "+b.name)
	l.DeleteNode(l, b.name)
	l.AddNode(l, b.name)
	l.wantWaitSoon(c, v2, reboot.ReasonLock, "deleted node "+b.name)
	l.ok(c.Acquire(ctx, v2))
}

func keepsSlotUntilReady(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	a, b := l.peer("a", kubernetes.Options{BootID: "second"}), l.peer("b", kubernetes.Options{})
	l.ok(a.Acquire(ctx, v2))
	l.ReportNode(l, a.name, "first", corev1.ConditionTrue)
	l.wantWait(a.Release(ctx, v2, reboot.Succeeded), reboot.ReasonNode, "since the boot")
	l.ReportNode(l, a.name, "second", corev1.ConditionFalse)
	l.wantWait(a.Release(ctx, v2, reboot.Succeeded), reboot.ReasonNode, "to be Ready")
	l.wantCordon(a.name, true)
	l.wantWait(b.Acquire(ctx, v2), reboot.ReasonLock, a.name)

	l.ReportNode(l, a.name, "second", corev1.ConditionTrue)
	l.ok(a.Release(ctx, v2, reboot.Succeeded))
	l.wantCordon(a.name, false)
	l.ok(b.Acquire(ctx, v2))
}

func fallbackHalts(l lab) {
	ctx, bad := l.Context(), l.proven("bad")
	a, b, elsewhere := l.peer("a", kubernetes.Options{}), l.peer("b", kubernetes.Options{}), l.peer("c", kubernetes.Options{Group: "2"})
	l.ok(a.Acquire(ctx, bad))
	l.ok(elsewhere.Acquire(ctx, bad))
	l.ok(a.Release(ctx, bad, reboot.FellBack))
	l.ok(a.Release(ctx, bad, reboot.FellBack))
	l.wantCordon(a.name, false)

	recompressed := bad
	recompressed.Digest += "-zstd"
	l.wantWait(b.Acquire(ctx, recompressed), reboot.ReasonHalted, "bad failed on node "+a.name)
	l.wantWait(elsewhere.Acquire(ctx, bad), reboot.ReasonHalted, "fleet resume")
	l.wantCordon(elsewhere.name, false)
	l.ok(a.Acquire(ctx, l.target("fixed")))
	l.ok(a.Release(ctx, l.target("fixed"), reboot.Succeeded))

	l.ok(b.Report(ctx, reboot.Status{State: reboot.Waiting, Reason: reboot.ReasonHalted, Message: "waiting for \x1b[2J", Version: "1"}))
	l.wantStatus("Halted: bad ("+bad.Digest+") failed on "+a.name, b.name+`: waiting for \x1b[2J`)

	if _, err := rollout.Resume(ctx, l.Client.LeasesIn("osupgrade"), "fixed"); !errors.Is(err, fault.Usage) {
		l.Fatalf("resuming what is not halted: %v", err)
	}
	l.resume("bad")
	l.ok(b.Acquire(ctx, bad))
}

func groupWaits(l lab) {
	ctx, v2 := l.Context(), l.target("2")
	worker := l.peer("worker", kubernetes.Options{After: []string{l.prefix + "group1"}})
	l.wantWait(worker.Acquire(ctx, v2), reboot.ReasonGroup, "no Node has the label")
	first := l.peer("first", kubernetes.Options{Group: "1"})
	before, after := v2.Found.Add(-time.Minute), v2.Found.Add(time.Minute)
	for _, c := range []struct {
		status reboot.Status
		behind string
	}{
		{reboot.Status{State: reboot.Idle, Digest: "old", Checked: before}, "has not looked"},
		{reboot.Status{State: reboot.Waiting, Digest: "old", Checked: after}, `is in state "waiting"`},
		{reboot.Status{State: reboot.Confirming, Digest: v2.Digest, Checked: after}, `is in state "confirming"`},
		{reboot.Status{State: reboot.RolledBack, Digest: "old", Checked: after}, `is in state "rolled-back"`},
		{reboot.Status{State: reboot.Idle, Digest: v2.Digest, Checked: before}, ""},
		{reboot.Status{State: reboot.Idle, Digest: "another image", Checked: after}, ""},
	} {
		l.ok(first.Report(ctx, c.status))
		if c.behind != "" {
			l.wantWait(worker.Acquire(ctx, v2), reboot.ReasonGroup, first.name+" "+c.behind)
			continue
		}
		l.ok(worker.Acquire(ctx, v2))
		l.ok(worker.Release(ctx, v2, reboot.Cancelled))
	}
	l.ok(first.Report(ctx, reboot.Status{State: reboot.Waiting}))
	l.Kubectl(l, "label", "node", first.name, kube.LabelHold+"=")
	l.ok(worker.Acquire(ctx, v2))
}

func noResidue(l lab) {
	ctx, a := l.Context(), l.peer("a", kubernetes.Options{})
	// Another writer keeps changing the Node, as a kubelet does.
	meddling, stop := context.WithCancel(ctx)
	var meddler sync.WaitGroup
	meddler.Go(func() {
		for i := 0; meddling.Err() == nil; i++ {
			start := time.Now()
			l.PatchNode(l, a.name, fmt.Sprintf(`{"metadata":{"annotations":{"theirs":"%06d"}}}`, i))
			time.Sleep(8 * time.Since(start))
		}
	})
	defer func() { stop(); meddler.Wait() }()

	var sizes []int
	for i := range 200 {
		target := l.target(fmt.Sprintf("%03d (bookworm)", i))
		l.ok(a.Acquire(ctx, target))
		l.ok(a.Report(ctx, reboot.Status{State: reboot.Rebooting, NextVersion: target.Version, Message: "rebooting"}))
		l.ok(a.Release(ctx, target, reboot.Succeeded))
		l.ok(a.Report(ctx, reboot.Status{State: reboot.Idle, Version: target.Version, Digest: target.Digest}))
		if i == 5 || i == 199 {
			node := l.Node(l, a.name)
			node.ResourceVersion = ""
			sizes = append(sizes, node.Size())
		}
	}
	node := l.Node(l, a.name)
	ours := slices.DeleteFunc(node.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager != kube.Manager })
	if sizes[0] != sizes[1] || len(ours) != 1 || node.Labels[kube.LabelVersion] != "199_bookworm" || node.Annotations["theirs"] == "" {
		l.Errorf("the Node grew from %d to %d bytes, with %d entries of ours: %v", sizes[0], sizes[1], len(ours), node.Labels)
	}
}
