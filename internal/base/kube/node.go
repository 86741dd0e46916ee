package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

// The keys that show a node's status on its Node.
const (
	LabelGroup   = "osupgrade/group"
	LabelState   = "osupgrade/state"
	LabelVersion = "osupgrade/version"

	AnnotationDigest      = "osupgrade/digest"
	AnnotationNextVersion = "osupgrade/next-version"
	AnnotationMessage     = "osupgrade/message"
	AnnotationWaiting     = "osupgrade/waiting"
	AnnotationSince       = "osupgrade/since"
	AnnotationChecked     = "osupgrade/checked"
)

// Node is the Node of this machine.
type Node struct {
	*Client
	Name string
	// BootID is the running kernel's.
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

// NotReady completes "waiting for ...", or is "" if the kubelet of this boot
// says Ready. The condition alone can be left over from before a quick reboot.
func (n *Node) NotReady(node *corev1.Node) string {
	if reported := node.Status.NodeInfo.BootID; reported != "" && n.BootID != "" && reported != n.BootID {
		return fmt.Sprintf("the kubelet of Node %s to report since the boot", n.Name)
	}
	why := "the kubelet has not reported"
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status == corev1.ConditionTrue {
			return ""
		}
		why = strings.Trim(condition.Reason+": "+condition.Message, ": ")
	}
	return fmt.Sprintf("Node %s to be Ready (%s)", n.Name, text.Line(text.Clip(why, 200)))
}

// CheckReady is the health check that the Node is Ready.
func (n *Node) CheckReady(ctx context.Context) error {
	node, err := n.GetNode(ctx, n.Name)
	if err != nil {
		return err
	}
	if what := n.NotReady(node); what != "" {
		return fault.Later.Errorf("node", "waiting for %s", what)
	}
	return nil
}

// Set removes the key for an empty value.
func Set(values map[string]string, key, value string) {
	if values[key] = value; value == "" {
		delete(values, key)
	}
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
