// Package kubenode holds what the job and the kubernetes and flatcar coordinators all do with their own Node:
// label it, cordon it, drain it, and protect etcd's quorum.
package kubenode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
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

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Node is the Node of this machine.
type Node struct {
	kube.Node
	Clock func() time.Time
	// podsAtStart is nil while no drain is under way.
	podsAtStart map[types.UID]bool
	// last caches the Node from the latest request, which was made at the time seen.
	last *corev1.Node
	seen time.Time
}

// New does not contact the server.
func New(config *rest.Config, name, bootID string) (*Node, error) {
	if name == "" {
		return nil, errors.New("the Node's name is missing")
	}
	client, err := kube.NewClient(config)
	return &Node{Node: kube.Node{Client: client, Name: name, BootID: bootID}, Clock: time.Now}, err
}

// Read gives the Node as it is now.
func (n *Node) Read(ctx context.Context) (*corev1.Node, error) {
	return n.remember(n.GetNode(ctx, n.Name))
}

func (n *Node) remember(node *corev1.Node, err error) (*corev1.Node, error) {
	if n.last, n.seen = node, n.Clock(); err != nil {
		n.last = nil
	}
	return n.last, err
}

// Fields holds everything that osupgrade owns on a Node. A server-side apply removes the owned fields that it
// omits, so each apply starts from the fields that the Node lists as ours.
type Fields struct {
	Labels, Annotations map[string]string
	// Cordon is true while we own the cordon. If somebody else owns it too, it stays when we drop it.
	Cordon bool
	Taint  bool
}

// keepPodsOff cordons or taints the Node. It does not take ownership of a cordon that somebody else has set.
func (f *Fields) keepPodsOff(node *corev1.Node, o reboot.DrainOptions) {
	f.Taint = f.Taint || !o.Skip && o.Taint
	f.Cordon = f.Cordon || !o.Skip && !o.Taint && !node.Spec.Unschedulable
}

// LetPodsOn lifts our cordon or taint.
func (f *Fields) LetPodsOn() { f.Cordon, f.Taint = false, false }

// LetMembersGo lets the other members of etcd take a turn.
func (f *Fields) LetMembersGo() { delete(f.Annotations, annotationEtcdTurn) }

// EndTurn undoes Admit and BeginTurn.
func (f *Fields) EndTurn() {
	f.LetPodsOn()
	f.LetMembersGo()
	f.LetAutoscalersOn()
}

var conflictBackoff = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.6, Jitter: 1}

// The kubelet writes its Node every five minutes, so a copy that is younger than this is usually current.
const likelyCurrent = 30 * time.Second

// Edit lets change modify our fields, and applies them if they differ. If somebody else has changed the Node in
// the meantime, Edit starts again. It returns the Node as it was before the change.
func (n *Node) Edit(ctx context.Context, change func(*corev1.Node, *Fields)) (before *corev1.Node, err error) {
	if before = n.last; before != nil && n.Clock().Sub(n.seen).Abs() < likelyCurrent {
		// Only a successful write proves that the cached Node was current. Otherwise read it again.
		if written, err := n.edit(ctx, before, change); written || err != nil && !apierrors.IsConflict(err) {
			return before, err
		}
	}
	err = retry.RetryOnConflict(conflictBackoff, func() error {
		if before, err = n.Read(ctx); err == nil {
			_, err = n.edit(ctx, before, change)
		}
		return err
	})
	if apierrors.IsConflict(err) {
		return nil, reboot.Waitf(reboot.ReasonNode, "other programs to stop writing to Node %s", n.Name)
	}
	return before, err
}

func (n *Node) edit(ctx context.Context, node *corev1.Node, change func(*corev1.Node, *Fields)) (written bool, err error) {
	had, err := owned(node)
	if err != nil {
		return false, err
	}
	want := had
	want.Labels, want.Annotations = maps.Clone(had.Labels), maps.Clone(had.Annotations)
	change(node, &want)
	if had.Taint != want.Taint {
		node, err = n.remember(n.setTaint(ctx, node, want.Taint))
		written = true
	}
	if err == nil && (had.Cordon != want.Cordon || !maps.Equal(had.Labels, want.Labels) || !maps.Equal(had.Annotations, want.Annotations)) {
		_, err = n.remember(n.apply(ctx, node, want))
		written = true
	}
	if err != nil {
		return false, fmt.Errorf("updating Node %s: %w", n.Name, err)
	}
	return written, nil
}

func (n *Node) apply(ctx context.Context, node *corev1.Node, want Fields) (*corev1.Node, error) {
	apply := applycore.Node(n.Name).WithResourceVersion(node.ResourceVersion).WithLabels(want.Labels).WithAnnotations(want.Annotations)
	// Always send a spec. Without one, the apply that drops the cordon also drops fields that have no owner, such as a
	// taint.
	if apply.WithSpec(applycore.NodeSpec()); want.Cordon {
		apply.Spec.WithUnschedulable(true)
	}
	return n.Core.Nodes().Apply(ctx, apply, metav1.ApplyOptions{FieldManager: kube.Manager, Force: true})
}

func isOurTaint(t corev1.Taint) bool { return t.Key == kube.TaintDraining }

// setTaint does not use server-side apply, which would own the whole list of taints and later remove all of it.
func (n *Node) setTaint(ctx context.Context, node *corev1.Node, on bool) (*corev1.Node, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Spec struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion, patch.Spec.Taints = node.ResourceVersion, slices.DeleteFunc(slices.Clone(node.Spec.Taints), isOurTaint)
	if on {
		patch.Spec.Taints = append(patch.Spec.Taints, corev1.Taint{Key: kube.TaintDraining, Effect: corev1.TaintEffectNoSchedule})
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return n.Core.Nodes().Patch(ctx, n.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: kube.Manager})
}

// owned extracts our fields from the Node. client-go's ExtractNode does the same, but loads the schema of every
// API type into the agent's memory.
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
	return Fields{pick("labels", node.Labels), pick("annotations", node.Annotations), cordon, slices.ContainsFunc(node.Spec.Taints, isOurTaint)}, nil
}

// Ready returns a *reboot.Wait unless the kubelet of this boot says Ready.
func (n *Node) Ready(node *corev1.Node) error {
	if what := n.NotReady(node); what != "" {
		return reboot.Waitf(reboot.ReasonNode, "%s", what)
	}
	return nil
}
