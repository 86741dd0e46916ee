package fleet

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/osupgrade/osupgrade/pkg/reboot"
	"github.com/osupgrade/osupgrade/pkg/reboot/kubernetes"
)

func oneCanary(l lab) {
	ctx, v2 := l.Context(), l.target("2")
	var peers []peer
	for i := range 9 {
		peers = append(peers, l.peer(fmt.Sprint(i), kubernetes.Options{MaxUnavailable: 5, Group: fmt.Sprint(i % 3)}))
	}
	answers := make([]error, len(peers))
	var all sync.WaitGroup
	for i, p := range peers {
		all.Go(func() { answers[i] = p.Acquire(ctx, v2) })
	}
	all.Wait()
	var canaries []peer
	for i, p := range peers {
		if l.wantCordon(p.name, answers[i] == nil); answers[i] == nil {
			canaries = append(canaries, p)
		} else {
			l.wantWait(answers[i], reboot.ReasonCanary, "")
		}
	}
	if len(canaries) != 1 {
		l.Fatalf("%d nodes try the image: %v", len(canaries), answers)
	}
	l.ok(canaries[0].Release(ctx, v2, reboot.Succeeded))
	v2.Digest += "-zstd"
	for _, p := range peers {
		l.ok(p.Acquire(ctx, v2))
	}
}

// soaking is a canary that has confirmed its image, and a node that waits for it.
type soaking struct {
	canary, next peer
	target       reboot.Target
	*clock
}

func (l lab) soaking(name string) soaking {
	s := soaking{target: l.target(l.prefix + name), clock: new(clock)}
	o := kubernetes.Options{Group: name, Soak: time.Hour, Clock: s.now, BootID: "trial"}
	s.canary, s.next = l.peer(name+"-canary", o), l.peer(name+"-next", o)
	l.ok(s.canary.Acquire(l.Context(), s.target))
	l.wantWait(s.look(l, ""), reboot.ReasonSoak, "the end of its soak")
	l.wantCordon(s.canary.name, false)
	return s
}

func (s soaking) look(l lab, fault string) error {
	s.target.Fault = fault
	return s.canary.Release(l.Context(), s.target, reboot.Succeeded)
}

func canarySoaks(l lab) {
	ctx, s := l.Context(), l.soaking("a")
	l.wantStatus("Canary: " + s.canary.name + " has to stay healthy on")
	// It holds no slot meanwhile.
	l.ok(s.next.Acquire(ctx, reboot.Target{}))
	l.ok(s.next.Release(ctx, reboot.Target{}, reboot.Succeeded))

	s.ahead += 50 * time.Minute
	l.wantWait(s.look(l, "a power cut"), reboot.ReasonSoak, "")
	s.ahead += time.Minute
	l.wantWait(s.look(l, "it is still starting"), reboot.ReasonSoak, "")
	s.ahead += 50 * time.Minute
	l.wantWait(s.look(l, ""), reboot.ReasonSoak, "")
	// Time alone proves nothing: the canary has to say so.
	s.ahead += 10 * time.Minute
	l.wantWait(s.next.Acquire(ctx, s.target), reboot.ReasonCanary, s.canary.name)
	l.ok(s.look(l, ""))
	l.ok(s.next.Acquire(ctx, s.target))
}

func canaryFailsItsSoak(l lab) {
	twice := func(s soaking, fault string) {
		l.wantWait(s.look(l, fault), reboot.ReasonSoak, "")
		s.ahead += 6 * time.Minute
		l.ok(s.look(l, fault))
	}
	for name, c := range map[string]struct {
		befall func(soaking)
		says   string
	}{
		"sick": {func(s soaking) { twice(s, "the database is down") }, "unhealthy during the soak: the database is down"},
		"unready": {func(s soaking) {
			l.ReportNode(l, s.canary.name, "", corev1.ConditionFalse)
			twice(s, "")
			l.ReportNode(l, s.canary.name, "", corev1.ConditionTrue)
		}, "to be Ready"},
		"crashing": {func(s soaking) {
			s.canary.options.BootID = "second"
			s.canary = l.restart(s.canary)
			l.wantWait(s.look(l, ""), reboot.ReasonSoak, "")
			s.canary.options.BootID = "third"
			s.canary = l.restart(s.canary)
			l.ok(s.look(l, ""))
		}, "it rebooted"},
		"dead": {func(s soaking) {
			l.ReportNode(l, s.canary.name, "", corev1.ConditionUnknown)
			s.ahead += 6 * time.Minute
			l.wantWait(s.next.Acquire(l.Context(), s.target), reboot.ReasonCanary, "")
			l.DeleteNode(l, s.canary.name)
		}, "turned NotReady during the soak"},
	} {
		s := l.soaking(name)
		c.befall(s)
		l.wantWait(s.next.Acquire(l.Context(), s.target), reboot.ReasonHalted, c.says)
		l.resume(s.target.Version)
		l.ok(s.next.Acquire(l.Context(), s.target))
		l.wantStatus("Canary: " + s.next.name)
	}
}

func canaryDropsOut(l lab) {
	ctx, v2, at := l.Context(), l.target(l.prefix+"2"), new(clock)
	member := func(name string) peer { return l.peer(name, kubernetes.Options{Group: name, Clock: at.now}) }
	a, b, c, d := member("a"), member("b"), member("c"), member("d")

	l.Log("one that dies in its drain has not met the image")
	l.AddPod(l, a.name, l.prefix+"bare", func(p *corev1.Pod) { p.OwnerReferences = nil })
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonDrain, "bare")
	l.ReportNode(l, a.name, "", corev1.ConditionUnknown)
	at.ahead += 6 * time.Minute
	l.wantWaitSoon(b, v2, reboot.ReasonCanary, "dropped out")
	l.ok(b.Acquire(ctx, v2))
	l.wantWait(a.Acquire(ctx, v2), reboot.ReasonCanary, b.name)
	l.wantCordon(a.name, false)

	l.Log("one with no verdict keeps its place for a while")
	l.ok(b.Release(ctx, v2, reboot.NoVerdict))
	at.ahead += 29 * time.Minute
	l.wantWait(c.Acquire(ctx, v2), reboot.ReasonCanary, b.name+" to prove")
	at.ahead += 2 * time.Minute
	l.wantWaitSoon(c, v2, reboot.ReasonCanary, "dropped out")
	l.ok(c.Acquire(ctx, v2))

	l.Log("one that dies in its trial keeps it until it is deleted")
	l.ReportNode(l, c.name, "", corev1.ConditionUnknown)
	at.ahead += 24 * time.Hour
	l.wantWait(d.Acquire(ctx, v2), reboot.ReasonCanary, c.name+" to prove")
	l.DeleteNode(l, c.name)
	l.wantWaitSoon(d, v2, reboot.ReasonCanary, "dropped out")
	l.ok(l.peer("e", kubernetes.Options{Group: "c", Clock: at.now}).Acquire(ctx, v2))
}

// An image whose kernel cannot mount the data partition looks like a fault of each node.
func canariesAtFault(l lab) {
	ctx, v2 := l.Context(), l.target(l.prefix+"2")
	for _, name := range []string{"a", "b", "c"} {
		p := l.peer(name, kubernetes.Options{})
		l.ok(p.Acquire(ctx, v2))
		l.ok(p.Release(ctx, v2, reboot.NodeFault))
	}
	l.wantWait(l.peer("d", kubernetes.Options{}).Acquire(ctx, v2), reboot.ReasonHalted, "it ran on none of")
}
