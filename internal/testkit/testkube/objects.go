package testkube

import (
	"cmp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// AddNode registers a Ready Node that has no kubelet.
func (c *Cluster) AddNode(tb testing.TB, name string) {
	tb.Helper()
	_, err := c.Client.Core.Nodes().Create(tb.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{FieldManager: "kubelet"})
	testenv.Check(tb, err)
}

// Node reads a Node.
func (c *Cluster) Node(tb testing.TB, name string) *corev1.Node {
	tb.Helper()
	node, err := c.Client.Core.Nodes().Get(tb.Context(), name, metav1.GetOptions{})
	testenv.Check(tb, err)
	return node
}

// PatchNode applies a JSON merge patch, as kubectl would.
func (c *Cluster) PatchNode(tb testing.TB, name, patch string) {
	tb.Helper()
	_, err := c.Client.Core.Nodes().Patch(tb.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "kubectl"})
	testenv.Check(tb, err)
}

// ReportNode does what a kubelet does after a boot.
func (c *Cluster) ReportNode(tb testing.TB, name, bootID string, ready corev1.ConditionStatus) {
	tb.Helper()
	status := applycore.NodeStatus().
		WithNodeInfo(applycore.NodeSystemInfo().WithBootID(bootID)).
		WithConditions(applycore.NodeCondition().WithType(corev1.NodeReady).WithStatus(ready).WithLastTransitionTime(metav1.Now()))
	_, err := c.Client.Core.Nodes().ApplyStatus(tb.Context(), applycore.Node(name).WithStatus(status), metav1.ApplyOptions{FieldManager: "kubelet", Force: true})
	testenv.Check(tb, err)
}

// DeleteNode deletes a Node.
func (c *Cluster) DeleteNode(tb testing.TB, name string) {
	tb.Helper()
	testenv.Check(tb, c.Client.Core.Nodes().Delete(tb.Context(), name, metav1.DeleteOptions{}))
}

// AddPod puts a ReplicaSet's pod, labelled app=name, on a node. It is Running,
// since budgets ignore a pending pod, and has no grace period, since no kubelet
// would end it.
func (c *Cluster) AddPod(tb testing.TB, node, name string, changes ...func(*corev1.Pod)) {
	tb.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{"app": name},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: "1", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: node, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "app", Image: "registry.example/app"}}},
	}
	for _, change := range changes {
		change(pod)
	}
	pods := c.Client.Core.Pods(cmp.Or(pod.Namespace, metav1.NamespaceDefault))
	pod, err := pods.Create(tb.Context(), pod, metav1.CreateOptions{})
	testenv.Check(tb, err)
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = pods.UpdateStatus(tb.Context(), pod, metav1.UpdateOptions{})
	testenv.Check(tb, err)
}

// Pods names the pods on a node.
func (c *Cluster) Pods(tb testing.TB, node string) []string {
	tb.Helper()
	list, err := c.Client.Core.Pods("").List(tb.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	testenv.Check(tb, err)
	var names []string
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names
}
