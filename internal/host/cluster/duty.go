// Package cluster checks that a Kubernetes node works for its cluster: the Node is Ready, and so are its
// DaemonSet pods and static pods.
package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Name is that of the duty and of its health check.
const Name = "kubernetes-node"

// The first note of an arming has one of these two lines. Its facts say how to reach the cluster.
var (
	readyLine = health.Line("node", "ready")
	// kubeletLine stands for a kubelet that ran while the API server did not answer.
	kubeletLine = health.Line("node", "kubelet")
)

// The keys of a note's facts.
const (
	factKubeconfig = "kubeconfig" // the kubelet's
	factName       = "name"       // of the Node, if the kubelet's command line has it
	factHealthy    = "healthy"    // set if the kubelet's health endpoint answered
	factRevision   = "revision"   // of a DaemonSet's pod
	factStatic     = "static"     // the name of a static pod
)

// startupPeriod is how long after a boot a node's pods may still be starting.
const startupPeriod = 5 * time.Minute

// Duty is a [health.Duty]. On a machine that is in no cluster it notes and requires nothing.
type Duty struct {
	Host   Host
	Config func() (config.Config, error)

	// A round of checks that has timed out may still be running.
	mu     sync.Mutex
	link   *link
	outage outage
}

// Local is the duty of the running system.
func Local() *Duty {
	return &Duty{
		Host: Host{
			Root: "/", HealthURL: "http://127.0.0.1:10248/healthz", BootID: live.BootID, Uptime: live.Uptime, Clock: time.Now,
			TimeLeft: func() time.Duration { return live.ReadFacts().Left() },
		},
		Config: func() (config.Config, error) { return config.Overrides{}.Load("") },
	}
}

// Name implements health.Duty.
func (*Duty) Name() string { return Name }

// Note implements health.Duty.
func (d *Duty) Note(ctx context.Context) ([]state.Note, error) {
	c, err := d.Config()
	if err != nil {
		c = config.Default() // the upgrade may be what fixes the configuration
	}
	k := d.Host.findKubelet()
	v, err := d.look(ctx, c, k)
	if cannotAsk(err) {
		return nil, nil
	}
	first := state.Note{Line: readyLine, Facts: map[string]string{factKubeconfig: k.kubeconfig, factName: k.name}}
	healthy := k.kubeconfig != "" && d.Host.kubeletHealth(ctx) == nil
	if healthy {
		first.Facts[factHealthy] = "true"
	}
	switch {
	case err == nil && v.notReady() != "":
		return nil, nil
	case err == nil:
		return append([]state.Note{first}, v.notes(func(f finding) bool { return f.state <= young })...), nil
	case c.Reboot.Coordinator.UsesKubernetes():
		return []state.Note{first}, nil
	case healthy:
		logrus.Warnf("the node's pods cannot be noted: %v", err)
		first.Line = kubeletLine
		return append([]state.Note{first}, d.Host.noteEtcd()...), nil
	}
	return nil, nil
}

// notes lists the pods whose finding is wanted.
func (v *view) notes(wanted func(finding) bool) (notes []state.Note) {
	for _, line := range slices.Sorted(maps.Keys(v.pods)) {
		if pod, f := v.best(line); wanted(f) {
			notes = append(notes, state.Note{Line: line, Facts: factsOf(pod)})
		}
	}
	return notes
}

// Starting says what has not come up yet in the first minutes of a boot, or returns "". The agent and the job
// wait for that before they arm. Otherwise a trial that is armed soon after a fallback would not require the
// pods that are still starting.
func (d *Duty) Starting(ctx context.Context) string {
	c, err := d.Config()
	if err != nil || d.Host.Uptime() >= startupPeriod {
		return ""
	}
	v, err := d.look(ctx, c, d.Host.findKubelet())
	switch {
	case errors.Is(err, errNoCluster):
		return ""
	case err != nil:
		return "the API server to answer after the boot"
	case v.notReady() != "":
		return v.notReady()
	}
	var lines []string
	for _, note := range v.notes(func(f finding) bool { return f.state > young }) {
		if !health.Excused(note.Line, c.Health.Ignore) {
			lines = append(lines, note.Line)
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return text.Some(lines) + " to be Ready after the boot"
}
