package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// The keys that show a node's status on its Node.
const (
	LabelGroup   = "osupgrade/group"
	LabelState   = "osupgrade/state"
	LabelVersion = "osupgrade/version"
	// LabelClaim marks a Node that is using a slot or a canary's place. While the Node has this label, the admission
	// policy lets no other node free them.
	LabelClaim = "osupgrade/claim"
	// An administrator sets LabelHold to keep a node from taking turns. Any value but "false" counts.
	LabelHold = "osupgrade/hold"

	AnnotationDigest      = "osupgrade/digest"
	AnnotationNextVersion = "osupgrade/next-version"
	AnnotationMessage     = "osupgrade/message"
	AnnotationWaiting     = "osupgrade/waiting"
	AnnotationSince       = "osupgrade/since"
	AnnotationChecked     = "osupgrade/checked"
)

// TaintDraining is the key of the taint that may stand in for a cordon.
const TaintDraining = "osupgrade/draining"

// Node is the Node of this machine.
type Node struct {
	*Client
	Name string
	// BootID is the running kernel's boot id.
	BootID string
}

// GetNode reads any Node.
func (c *Client) GetNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Node %s: %w", name, err)
	}
	return node, nil
}

// NotReady returns "" if the kubelet has reported Ready in this boot, and otherwise the text for "waiting for
// ...". The boot id matters because Ready can be left over from before a quick reboot.
func (n *Node) NotReady(node *corev1.Node) string {
	if reported := node.Status.NodeInfo.BootID; reported != "" && n.BootID != "" && reported != n.BootID {
		return fmt.Sprintf("the kubelet of Node %s to report since the boot", n.Name)
	}
	ready := Readiness(node)
	if ready.Status == corev1.ConditionTrue {
		return ""
	}
	why := strings.Trim(ready.Reason+": "+ready.Message, ": ")
	return fmt.Sprintf("Node %s to be Ready (%s)", n.Name, text.Line(text.Clip(why, 200)))
}

// Readiness is the Node's Ready condition.
func Readiness(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{Status: corev1.ConditionUnknown, Message: "the kubelet has not reported"}
}

// Down says why the Node is out of service, or is "". A cordon for its own turn
// does not count.
func Down(node *corev1.Node) string {
	switch {
	case Readiness(node).Status != corev1.ConditionTrue:
		return "NotReady"
	case node.Spec.Unschedulable && node.Labels[LabelClaim] == "":
		return "cordoned"
	}
	return ""
}

// Leaving says why the Node is being removed from the cluster, such as "is being deleted". It returns "" if it is
// not.
func Leaving(node *corev1.Node) string {
	if node.DeletionTimestamp != nil {
		return "is being deleted"
	}
	for _, taint := range node.Spec.Taints {
		switch taint.Key {
		// Karpenter's key was karpenter.sh/disruption before its version 1.
		case "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption":
			return "has an autoscaler's taint " + taint.Key
		}
	}
	return ""
}

// Held reports whether the labels hold a Node back.
func Held(labels map[string]string) bool {
	value, set := labels[LabelHold]
	return set && !strings.EqualFold(value, "false")
}

// Set sets a key, or removes it if the value is empty.
func Set(values map[string]string, key, value string) {
	if values[key] = value; value == "" {
		delete(values, key)
	}
}

// LabelValue makes any text legal as a label's value: "12 (bookworm)" becomes
// "12_bookworm".
func LabelValue(s string) string {
	words := strings.FieldsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-'
	})
	s = strings.TrimLeft(strings.Join(words, "_"), "._-")
	return strings.TrimRight(s[:min(len(s), 63)], "._-")
}

// Timestamp is RFC 3339 in UTC, or "" for the zero time.
func Timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// ParseTimestamp gives the zero time for all that Timestamp did not write.
func ParseTimestamp(s string) time.Time {
	t, _ := time.Parse(time.RFC3339, s)
	return t
}
