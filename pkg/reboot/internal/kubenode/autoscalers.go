package kubenode

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Autoscalers remove empty Nodes, such as a drained one, unless these annotations are exactly "true". The
// admission policy in deploy/agent lists these keys too.
var autoscalerKeys = []string{"karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"}

// savedKey names the annotation that keeps the key's previous value during a turn.
func savedKey(key string) string { return "osupgrade/saved." + path.Base(key) }

// keepAutoscalersOff sets the annotations. It does not take ownership of a "true" that somebody else has set.
func (f *Fields) keepAutoscalersOff(node *corev1.Node) {
	for _, key := range autoscalerKeys {
		if had := node.Annotations[key]; had != "true" {
			kube.Set(f.Annotations, savedKey(key), had)
			f.Annotations[key] = "true"
		}
	}
}

// LetAutoscalersOn gives their annotations the values that they had before BeginTurn.
func (f *Fields) LetAutoscalersOn() {
	for _, key := range autoscalerKeys {
		if f.Annotations[key] == "true" {
			kube.Set(f.Annotations, key, f.Annotations[savedKey(key)])
		}
		delete(f.Annotations, savedKey(key))
	}
}

// BeginTurn keeps new pods and autoscalers off the Node, in one write with the caller's own fields.
func (n *Node) BeginTurn(ctx context.Context, o reboot.DrainOptions, more func(*Fields)) error {
	edit := func(guard bool) error {
		_, err := n.Edit(ctx, func(node *corev1.Node, f *Fields) {
			if f.keepPodsOff(node, o); guard {
				f.keepAutoscalersOff(node)
			}
			more(f)
		})
		return err
	}
	refusal := edit(true)
	if !apierrors.IsForbidden(refusal) {
		return refusal
	}
	// An older admission policy refuses the autoscalers' annotations. That must not stop upgrades, so try without
	// them.
	err := edit(false)
	if err == nil {
		logrus.Warnf("an autoscaler may remove this node during its turn; apply deploy/agent again to prevent that: %v", refusal)
	}
	return err
}

// Staying returns a *reboot.Wait if the Node is being removed from the cluster.
func Staying(node *corev1.Node) error {
	if why := kube.Leaving(node); why != "" {
		return &reboot.Wait{Reason: reboot.ReasonNode, Retry: time.Minute, For: fmt.Sprintf("Node %s to stay in the cluster: it %s, and takes no turn", node.Name, why)}
	}
	return nil
}
