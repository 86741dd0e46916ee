package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// slowPull is how long a trial waits for the image of a DaemonSet that was updated since the arming.
const slowPull = 5 * time.Minute

// miss is something that does not work. It is unsure if the cause may lie outside the image.
type miss struct {
	line, problem string
	unsure        bool
}

// Missing implements health.Duty. If every miss may have a cause outside the image, the trial ends with no
// verdict. The next arming then shows whether those things work on the old system.
func (d *Duty) Missing(ctx context.Context, before state.Arming) ([]health.Miss, error) {
	notes, noted := before.Duties[Name]
	if noted && len(notes) == 0 {
		return nil, nil
	}
	c, err := d.Config()
	if err != nil {
		// The node's own files have passed the config check, so the error is in the cluster's settings.
		return nil, &health.Failure{Output: err.Error(), Reason: state.NodeFault}
	}
	if !noted {
		if !c.Reboot.Coordinator.UsesKubernetes() && !slices.ContainsFunc(before.Services, isKubeletService) {
			return nil, nil
		}
		notes = []state.Note{{Line: readyLine}}
	}
	k := d.Host.findKubelet()
	if k.kubeconfig == "" {
		k = kubelet{kubeconfig: notes[0].Facts[factKubeconfig], name: notes[0].Facts[factName]}
	}
	var misses []miss
	switch v, err := d.look(ctx, c, k); {
	case err == nil:
		misses = v.misses(ctx, notes, c)
	case apierrors.IsNotFound(err):
		misses = []miss{{line: notes[0].Line, problem: err.Error()}}
	case !noted && cannotAsk(err):
	default:
		d.recordOutage()
		return verdict(d.missesWithoutAPI(ctx, notes, k, err), c)
	}
	// The image may not be to blame if the API server has only just come back, or was down at the arming.
	if d.recovering() || notes[0].Line == kubeletLine {
		for i := range misses {
			misses[i].unsure = true
		}
	}
	return verdict(misses, c)
}

func isKubeletService(name string) bool {
	return slices.Contains([]string{"kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"}, strings.TrimSuffix(name, ".service"))
}

func verdict(all []miss, c config.Config) ([]health.Miss, error) {
	var sure []health.Miss
	var unsure []string
	failure := &health.Failure{Reason: state.NoVerdict}
	for _, m := range all {
		switch {
		case health.Excused(m.line, c.Health.Ignore):
		case !m.unsure:
			sure = append(sure, health.Miss{Line: m.line, Problem: m.problem})
		default:
			failure.Lines, unsure = append(failure.Lines, m.line), append(unsure, m.problem)
		}
	}
	if len(sure) > 0 || len(unsure) == 0 {
		return sure, nil
	}
	failure.Output = strings.Join(slices.Compact(unsure), "; ")
	return nil, failure
}

func (v *view) misses(ctx context.Context, notes []state.Note, c config.Config) (misses []miss) {
	if what := v.notReady(); what != "" {
		misses = append(misses, miss{line: notes[0].Line, problem: "waiting for " + what})
	}
	pods := notes[1:]
	if notes[0].Line == kubeletLine {
		pods = v.notes(func(finding) bool { return true })
	}
	for _, note := range pods {
		if m := v.missOf(ctx, note, c.Reboot.Coordinator); m != nil {
			misses = append(misses, *m)
		}
	}
	return misses
}

// missOf returns nil if the noted pod works, or the node is no longer meant to run it.
func (v *view) missOf(ctx context.Context, note state.Note, coordinator config.Coordinator) *miss {
	pod, f := v.best(note.Line)
	if pod == nil {
		return v.missOfAbsent(note)
	}
	m := &miss{note.Line, fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, f.problem), f.state != broken}
	rolled := factsOf(pod)[factRevision] != note.Facts[factRevision]
	switch {
	case f.state == working, f.state == young && v.lastChance(), rolled && f.state == delayed && v.since(pod.CreationTimestamp) >= slowPull:
		return nil
	case rolled:
		m.problem, m.unsure = m.problem+", and its DaemonSet has changed since the arming", true
	case f.state != young:
		others := v.failingElsewhere(ctx, pod)
		// A pod that fails on the other nodes too is not this image's fault, on two conditions. There must be
		// a canary, or those nodes may run the same image. And there must be several, since a single one may
		// fail only because this node is away.
		if others > 1 && coordinator == config.CoordinatorKubernetes {
			return nil
		}
		if others > 0 {
			m.problem, m.unsure = m.problem+", and its DaemonSet is Ready on no other node", true
		}
	}
	return m
}

// lastChance reports whether the trial is about to time out. A pod that shows no problem must not fail the
// trial just because health.timeout is short, or it started late.
func (v *view) lastChance() bool { return v.host.TimeLeft() < 15*time.Second }

// missOfAbsent judges a noted pod that is not on the node. If it does not appear soon, it counts as removed on
// purpose: its DaemonSet was deleted or no longer selects the node, or its manifest is gone.
func (v *view) missOfAbsent(note state.Note) *miss {
	if name := note.Facts[factStatic]; name != "" && v.host.hasManifest(strings.TrimSuffix(name, "-"+v.node.Name)) {
		return &miss{line: note.Line, problem: "the static pod " + name + " has a manifest, and does not run"}
	}
	if min(v.since(kube.Readiness(v.node).LastTransitionTime).Abs(), v.uptime) < steadyAfter && !v.lastChance() {
		return &miss{note.Line, note.Line + " is not on the node yet", true}
	}
	return nil
}

// failingElsewhere counts the other nodes of the pod's DaemonSet, if it is Ready on none of them.
// It is 0 with the kubelet's credentials, which may not read a DaemonSet.
func (v *view) failingElsewhere(ctx context.Context, pod *corev1.Pod) int {
	name := daemonSetOf(pod)
	if name == "" || !v.ours {
		return 0
	}
	set, err := v.Apps.DaemonSets(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || set.Status.NumberReady > 0 {
		return 0
	}
	return int(set.Status.DesiredNumberScheduled) - 1
}

// missesWithoutAPI judges the node while the API server is down. It blames the image only for what can work
// without the API server: etcd, and a kubelet that is a service of its own.
func (d *Duty) missesWithoutAPI(ctx context.Context, notes []state.Note, k kubelet, outage error) (misses []miss) {
	if notes[0].Facts[factHealthy] != "" {
		if err := d.Host.kubeletHealth(ctx); err != nil {
			misses = append(misses, miss{notes[0].Line, err.Error(), k.needsServer()})
		}
	}
	for _, note := range notes {
		if name := note.Facts[factStatic]; note.Line == etcdLine && name != "" {
			if f := d.Host.etcdFinding(name); f.state != working {
				misses = append(misses, miss{note.Line, "pod kube-system/" + name + " " + f.problem, f.state != broken})
			}
		}
		// If the API server was down at the arming too, its outage is not a miss.
		if notes[0].Line == readyLine {
			misses = append(misses, miss{note.Line, outage.Error(), true})
		}
	}
	return misses
}

// outage is the last period in which the API server did not answer. Its times are uptimes.
type outage struct {
	ongoing     bool
	from, until time.Duration
}

func (d *Duty) recordOutage() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outage.until = d.Host.Uptime(); !d.outage.ongoing {
		d.outage.ongoing, d.outage.from = true, d.outage.until
	}
}

// recovering ends an outage, and reports whether its effects may still show. The kubelet takes a while to
// report again, and a pod that crashed during the outage backs off for about as long as that lasted.
func (d *Duty) recovering() bool {
	const kubeletCatchesUp, longestBackOff = 2 * time.Minute, 5 * time.Minute
	d.mu.Lock()
	defer d.mu.Unlock()
	o := &d.outage
	o.ongoing = false
	return o.until > 0 && d.Host.Uptime() < o.until+kubeletCatchesUp+min(o.until-o.from, longestBackOff)
}
