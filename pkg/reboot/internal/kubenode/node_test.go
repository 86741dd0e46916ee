package kubenode

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

// An apply removes what it leaves out, so "none are ours" would uncordon the Node.
func TestUnreadableFieldsAreNotTakenForNone(t *testing.T) {
	node := func(fields string) *corev1.Node {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Labels:        map[string]string{"a.b/ours": "1", "theirs": "2"},
				ManagedFields: []metav1.ManagedFieldsEntry{{Manager: kube.Manager, Operation: "Apply", FieldsV1: metav1.NewFieldsV1(fields)}},
			},
			Spec: corev1.NodeSpec{Unschedulable: true},
		}
	}
	got, err := owned(node(`{"f:metadata":{"f:labels":{"f:a.b/ours":{}}},"f:spec":{"f:unschedulable":{}}}`))
	if diff := cmp.Diff(Fields{map[string]string{"a.b/ours": "1"}, map[string]string{}, true, false}, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	if got, err := owned(node(`{"f:spec":`)); err == nil {
		t.Errorf("read as %+v", got)
	}
}
