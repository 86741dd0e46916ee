package cluster

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Kured is what a node can find out about kured.
type Kured struct {
	// Released is true if kured has uncordoned the node. kured frees its lock at the same time.
	Released bool
	// Runs is true if kured's pod on the node works, and so could drain and reboot it.
	Runs bool
}

// Kured gives the zero value if the API server does not answer, or the node has no pod of kured's.
func (d *Duty) Kured(ctx context.Context) Kured {
	c, err := d.Config()
	if err != nil {
		return Kured{}
	}
	v, err := d.look(ctx, c, d.Host.findKubelet())
	if err != nil {
		return Kured{}
	}
	for line := range v.pods {
		if pod, f := v.best(line); slices.ContainsFunc(pod.Spec.Containers, isKured) {
			return Kured{Released: !v.node.Spec.Unschedulable, Runs: f.state <= young}
		}
	}
	return Kured{}
}

func isKured(c corev1.Container) bool { return c.Name == "kured" || strings.Contains(c.Image, "kured") }
