package kubernetes

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// checkOrder holds a trial back until the groups that go first have finished.
func (c *coordinator) checkOrder(ctx context.Context, target reboot.Target) error {
	if target.Digest == "" {
		return nil
	}
	for _, group := range c.After {
		nodes, err := c.node.Nodes(ctx, kube.LabelGroup+"="+group)
		if err != nil {
			return err
		}
		if len(nodes) == 0 {
			return &reboot.Wait{Reason: reboot.ReasonGroup, Retry: time.Minute,
				For: fmt.Sprintf("group %s to go first, but no Node has the label %s=%[1]s", group, kube.LabelGroup)}
		}
		var behind []string
		for _, node := range nodes {
			if why := whyBehind(node, target); why != "" {
				behind = append(behind, node.Name+" "+why)
			}
		}
		if len(behind) > 0 {
			// Each of those nodes still has to reboot, so poll slowly.
			return &reboot.Wait{Reason: reboot.ReasonGroup, Retry: time.Duration(min(len(behind), 15)) * 2 * time.Minute,
				For: fmt.Sprintf("group %s to go first: %s", group, text.Some(behind))}
		}
	}
	return nil
}

// whyBehind says why a node has not finished, or returns "". A node that tracks another image or architecture
// never gets our digest. It counts as finished if it is idle and has checked for an upgrade since we found ours.
func whyBehind(node metav1.ObjectMeta, target reboot.Target) string {
	state := reboot.State(node.Labels[kube.LabelState])
	switch {
	case kube.Held(node.Labels):
		// A node that an administrator holds back does not block the other groups.
		return ""
	case node.Annotations[kube.AnnotationDigest] == target.Digest && (state == reboot.Idle || state == reboot.Paused):
		return ""
	case state != reboot.Idle:
		return fmt.Sprintf("is in state %q", state)
	case !kube.ParseTimestamp(node.Annotations[kube.AnnotationChecked]).After(target.Found):
		return "has not looked for an upgrade yet"
	}
	return ""
}
