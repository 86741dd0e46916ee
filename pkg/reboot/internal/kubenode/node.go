// Package kubenode is what the kubernetes and flatcar coordinators both do to
// their own Node: label it, cordon it and drain it.
package kubenode

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Node is the Node of this machine.
type Node struct {
	kube.Node
	// podsAtStart is nil while no drain is under way.
	podsAtStart map[types.UID]bool
}

// New makes no request.
func New(config *rest.Config, name, bootID string) (*Node, error) {
	if name == "" {
		return nil, errors.New("the Node's name is missing")
	}
	client, err := kube.NewClient(config)
	return &Node{Node: kube.Node{Client: client, Name: name, BootID: bootID}}, err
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

var conflictBackoff = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.6, Jitter: 1}

// Edit changes our fields by server-side apply, if change leaves them any
// different. If the Node has changed since change saw it, Edit starts again.
// It returns the Node as it was before the change.
func (n *Node) Edit(ctx context.Context, change func(*corev1.Node, *Fields)) (seen *corev1.Node, err error) {
	err = retry.RetryOnConflict(conflictBackoff, func() error {
		if seen, err = n.GetNode(ctx, n.Name); err != nil {
			return err
		}
		had, err := owned(seen)
		if err != nil {
			return err
		}
		want := Fields{maps.Clone(had.Labels), maps.Clone(had.Annotations), had.Cordon}
		change(seen, &want)
		if had.Cordon == want.Cordon && maps.Equal(had.Labels, want.Labels) && maps.Equal(had.Annotations, want.Annotations) {
			return nil
		}
		apply := applycore.Node(n.Name).WithResourceVersion(seen.ResourceVersion).WithLabels(want.Labels).WithAnnotations(want.Annotations)
		if want.Cordon {
			apply.WithSpec(applycore.NodeSpec().WithUnschedulable(true))
		}
		if _, err := n.Core.Nodes().Apply(ctx, apply, metav1.ApplyOptions{FieldManager: kube.Manager, Force: true}); err != nil {
			return fmt.Errorf("updating Node %s: %w", n.Name, err)
		}
		return nil
	})
	if apierrors.IsConflict(err) {
		return nil, reboot.Waitf(reboot.ReasonNode, "a pause in other writes to Node %s", n.Name)
	}
	return seen, err
}

// owned reads our fields off the Node. client-go's ExtractNode would do, but it
// parses the schema of every API type into the agent's memory.
func owned(node *corev1.Node) (Fields, error) {
	var ours fieldpath.Set
	for _, entry := range node.ManagedFields {
		if entry.Manager == kube.Manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			if err := ours.FromJSON(entry.FieldsV1.GetRawReader()); err != nil {
				return Fields{}, fmt.Errorf("reading the managedFields of Node %s: %w", node.Name, err)
			}
		}
	}
	pick := func(kind string, values map[string]string) map[string]string {
		picked := map[string]string{}
		for key, value := range values {
			if ours.Has(fieldpath.MakePathOrDie("metadata", kind, key)) {
				picked[key] = value
			}
		}
		return picked
	}
	cordon := node.Spec.Unschedulable && ours.Has(fieldpath.MakePathOrDie("spec", "unschedulable"))
	return Fields{pick("labels", node.Labels), pick("annotations", node.Annotations), cordon}, nil
}

// Ready returns a *reboot.Wait unless the kubelet of this boot says Ready.
func (n *Node) Ready(node *corev1.Node) error {
	if what := n.NotReady(node); what != "" {
		return reboot.Waitf(reboot.ReasonNode, "%s", what)
	}
	return nil
}
