package fleet

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

func downNodesCount(l lab) {
	ctx, v2, at := l.Context(), l.proven("2"), new(clock)
	o := kubernetes.Options{MaxUnavailable: 3, Clock: func() time.Time { at.ahead += time.Second; return at.now() }}
	a, b, dead, lost, cordoned := l.peer("a", o), l.peer("b", o), l.peer("dead", o), l.peer("lost", o), l.peer("cordoned", o)
	l.ReportNode(l, dead.name, "", corev1.ConditionFalse)
	l.ReportNode(l, lost.name, "", corev1.ConditionUnknown)
	l.Kubectl(l, "cordon", cordoned.name)
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonBudget, fmt.Sprintf("%s is cordoned, %s is NotReady", cordoned.name, dead.name))
	l.wantStatus("Down: "+dead.name+", "+lost.name+": NotReady", "Down: "+cordoned.name+": cordoned")
	l.wantWait(dead.Acquire(ctx, v2), reboot.ReasonNode, "before it tries an image")

	// It is out of service anyway, and is not counted twice.
	l.ok(cordoned.Acquire(ctx, v2))
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonLock, cordoned.name)
	l.ReportNode(l, dead.name, "", corev1.ConditionTrue)
	l.ok(a.Acquire(ctx, v2))
	l.wantWait(b.Acquire(ctx, v2), reboot.ReasonLock, a.name)
}

// One slot is left, among many that are free, and all ask for it at once.
func loweredBudgetHolds(l lab) {
	ctx, v2 := l.Context(), l.proven("2")
	var wide, narrow []peer
	for i := range 12 {
		wide = append(wide, l.peer(fmt.Sprint("wide", i), kubernetes.Options{MaxUnavailable: 12}))
		narrow = append(narrow, l.peer(fmt.Sprint("narrow", i), kubernetes.Options{MaxUnavailable: 6}))
		l.ok(wide[i].Acquire(ctx, v2))
	}
	held := map[string]string{}
	for _, slot := range l.status().Slots {
		held[slot.Claim.Node] = slot.Name
	}
	for _, p := range wide {
		for low := range 7 {
			if held[p.name] == kube.NewSlot(p.options.Group, low).Name {
				l.ok(p.Release(ctx, v2, reboot.Succeeded))
			}
		}
	}
	var admitted atomic.Int32
	var all sync.WaitGroup
	for _, p := range narrow {
		all.Go(func() {
			if p.Acquire(ctx, v2) == nil {
				admitted.Add(1)
			}
		})
	}
	if all.Wait(); admitted.Load() != 1 {
		l.Fatalf("with 5 of 6 slots in use, %d more nodes got one", admitted.Load())
	}
}

func deletedNodeHaltsNothing(l lab) {
	ctx, v2, at := l.Context(), l.proven(l.prefix+"2"), new(clock)
	o := kubernetes.Options{Clock: at.now}
	draining, trying, next := l.peer("draining", o), l.peer("trying", o), l.peer("next", o)
	l.AddPod(l, draining.name, l.prefix+"bare", func(p *corev1.Pod) { p.OwnerReferences = nil })
	l.wantWait(draining.Acquire(ctx, v2), reboot.ReasonDrain, "bare")
	l.DeleteNode(l, draining.name)
	at.ahead += time.Hour
	l.wantWaitSoon(trying, v2, reboot.ReasonLock, "deleted node "+draining.name)
	l.ok(trying.Acquire(ctx, v2))

	l.DeleteNode(l, trying.name)
	at.ahead += time.Hour
	l.wantWaitSoon(next, v2, reboot.ReasonLock, "deleted node "+trying.name)
	l.ok(next.Acquire(ctx, v2))
}

// The node that failed keeps its slot until it is Ready, or found to be deleted.
func resumeOutlastsTheFailedNode(l lab) {
	ctx, at := l.Context(), new(clock)
	for name, then := range map[string]func(failed, next peer, target reboot.Target){
		"back": func(failed, _ peer, target reboot.Target) {
			l.ReportNode(l, failed.name, "", corev1.ConditionTrue)
			l.ok(failed.Release(ctx, target, reboot.FellBack))
		},
		"deleted": func(failed, next peer, target reboot.Target) {
			l.DeleteNode(l, failed.name)
			at.ahead += time.Hour
			l.wantWaitSoon(next, target, reboot.ReasonLock, "deleted node "+failed.name)
		},
	} {
		target, o := l.proven(l.prefix+name), kubernetes.Options{Group: name, Clock: at.now}
		failed, next := l.peer("failed-"+name, o), l.peer("next-"+name, o)
		l.ok(failed.Acquire(ctx, target))
		l.ReportNode(l, failed.name, "", corev1.ConditionFalse)
		l.wantWait(failed.Release(ctx, target, reboot.FellBack), reboot.ReasonNode, "")
		l.wantWait(next.Acquire(ctx, target), reboot.ReasonHalted, failed.name)

		l.resume(target.Version)
		l.wantWait(next.Acquire(ctx, target), reboot.ReasonLock, "held by "+failed.name)
		then(failed, next, target)
		l.ok(next.Acquire(ctx, target))

		l.ok(next.Release(ctx, target, reboot.FellBack))
		l.wantWait(next.Acquire(ctx, target), reboot.ReasonHalted, next.name)
		l.resume(target.Version)
	}
}

func pauseAndHold(l lab) {
	ctx, v2, o := l.Context(), l.proven("2"), kubernetes.Options{MaxUnavailable: 3}
	first, second := l.peer("first", o), l.peer("second", o)
	l.ok(first.Acquire(ctx, v2))
	_, err := rollout.Pause(ctx, l.Client.LeasesIn("osupgrade"))
	l.ok(err)
	l.wantWait(second.Acquire(ctx, v2), reboot.ReasonPaused, "the fleet is paused")
	l.ok(first.Acquire(ctx, v2))
	l.resume("")
	l.ok(second.Acquire(ctx, v2))

	// The label takes a turn away that has not come to the reboot.
	l.Kubectl(l, "label", "node", second.name, kube.LabelHold+"=true")
	for range 2 {
		l.wantWait(second.Acquire(ctx, v2), reboot.ReasonPaused, kube.LabelHold)
		l.wantCordon(second.name, false)
	}
	l.wantStatus("Held: " + second.name)
	l.Kubectl(l, "label", "--overwrite", "node", second.name, kube.LabelHold+"=false")
	l.ok(second.Acquire(ctx, v2))
}
