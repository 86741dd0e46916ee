package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/osupgrade/osupgrade/internal/text"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Node is the Node of this machine.
type Node struct {
	*Client
	Name string
	// BootID is the running kernel's.
	BootID string

	// found holds the pods that were there when the drain began.
	found map[types.UID]bool
}

// Fields is all that osupgrade owns on a Node. An apply removes what it leaves
// out, so each one starts from what the Node says is ours.
type Fields struct {
	Labels, Annotations map[string]string
	// Cordon is true while the cordon is ours. Dropping it leaves a cordon that
	// somebody else owns too.
	Cordon bool
}

// CordonUnlessCordoned does not adopt a cordon that somebody else has set.
func (f *Fields) CordonUnlessCordoned(node *corev1.Node) {
	f.Cordon = f.Cordon || !node.Spec.Unschedulable
}

// Get reads the Node.
func (n *Node) Get(ctx context.Context) (*corev1.Node, error) {
	node, err := n.Core.Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", n.Name, err)
	}
	return node, nil
}

var conflictBackoff = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.6, Jitter: 1}

// Edit changes our fields by server-side apply, if change leaves them any
// different. It is tied to the Node that change saw, and starts again when
// somebody got in between. It returns that Node, as it was before the change.
func (n *Node) Edit(ctx context.Context, change func(*corev1.Node, *Fields)) (seen *corev1.Node, err error) {
	err = retry.RetryOnConflict(conflictBackoff, func() error {
		if seen, err = n.Get(ctx); err != nil {
			return err
		}
		had, want := owned(seen), owned(seen)
		change(seen, &want)
		if had.Cordon == want.Cordon && maps.Equal(had.Labels, want.Labels) && maps.Equal(had.Annotations, want.Annotations) {
			return nil
		}
		apply := applycore.Node(n.Name).WithResourceVersion(seen.ResourceVersion).WithLabels(want.Labels).WithAnnotations(want.Annotations)
		if want.Cordon {
			apply.WithSpec(applycore.NodeSpec().WithUnschedulable(true))
		}
		if _, err := n.Core.Nodes().Apply(ctx, apply, metav1.ApplyOptions{FieldManager: Manager, Force: true}); err != nil {
			return fmt.Errorf("updating Node %s: %w", n.Name, err)
		}
		return nil
	})
	if apierrors.IsConflict(err) {
		return nil, reboot.Waitf(reboot.ReasonNode, "a pause in other writes to Node %s", n.Name)
	}
	return seen, err
}

func owned(node *corev1.Node) Fields {
	var set struct {
		Metadata struct {
			Labels      map[string]struct{} `json:"f:labels"`
			Annotations map[string]struct{} `json:"f:annotations"`
		} `json:"f:metadata"`
		Spec struct {
			Unschedulable *struct{} `json:"f:unschedulable"`
		} `json:"f:spec"`
	}
	for _, entry := range node.ManagedFields {
		if entry.Manager == Manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			// The API server wrote this. What cannot be read is not ours.
			raw, _ := entry.FieldsV1.MarshalJSON()
			_ = json.Unmarshal(raw, &set)
		}
	}
	return Fields{
		Labels:      pick(node.Labels, set.Metadata.Labels),
		Annotations: pick(node.Annotations, set.Metadata.Annotations),
		Cordon:      set.Spec.Unschedulable != nil && node.Spec.Unschedulable,
	}
}

func pick(values map[string]string, fields map[string]struct{}) map[string]string {
	picked := map[string]string{}
	for key, value := range values {
		if _, ours := fields["f:"+key]; ours {
			picked[key] = value
		}
	}
	return picked
}

// Ready returns a *reboot.Wait unless the kubelet of this boot says Ready. The
// condition alone can be left over from before a quick reboot.
func (n *Node) Ready(node *corev1.Node) error {
	if reported := node.Status.NodeInfo.BootID; reported != "" && n.BootID != "" && reported != n.BootID {
		return reboot.Waitf(reboot.ReasonNode, "the kubelet of Node %s to report since the boot", n.Name)
	}
	why := "the kubelet has not reported"
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status == corev1.ConditionTrue {
			return nil
		}
		why = strings.Trim(condition.Reason+": "+condition.Message, ": ")
	}
	return reboot.Waitf(reboot.ReasonNode, "Node %s to be Ready (%s)", n.Name, text.Line(text.Clip(why, 200)))
}

// CheckReady is Ready for the Node as it is now.
func (n *Node) CheckReady(ctx context.Context) error {
	node, err := n.Get(ctx)
	if err != nil {
		return err
	}
	return n.Ready(node)
}
