package kubenode

import (
	"cmp"
	"context"
	"strings"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Report writes the status and the caller's own fields to the Node. It records an Event when the state has
// changed.
func (n *Node) Report(ctx context.Context, s reboot.Status, more func(*corev1.Node, *Fields)) error {
	message := text.Clip(s.Message, 1000)
	before, err := n.Edit(ctx, func(node *corev1.Node, f *Fields) {
		kube.Set(f.Labels, kube.LabelState, string(s.State))
		kube.Set(f.Labels, kube.LabelVersion, kube.LabelValue(s.Version))
		kube.Set(f.Annotations, kube.AnnotationDigest, s.Digest)
		kube.Set(f.Annotations, kube.AnnotationNextVersion, text.Clip(s.NextVersion, 200))
		kube.Set(f.Annotations, kube.AnnotationMessage, message)
		kube.Set(f.Annotations, kube.AnnotationWaiting, string(s.Reason))
		kube.Set(f.Annotations, kube.AnnotationSince, kube.Timestamp(s.Since))
		if !s.Checked.IsZero() {
			f.Annotations[kube.AnnotationChecked] = kube.Timestamp(s.Checked)
		}
		more(node, f)
	})
	if err != nil {
		return err
	}
	was := before.Labels[kube.LabelState]
	if was != "" && (was != string(s.State) || before.Annotations[kube.AnnotationWaiting] != string(s.Reason)) {
		n.event(ctx, before, s.State, eventMessage(s))
	}
	return nil
}

func eventMessage(s reboot.Status) string {
	message := text.Clip(cmp.Or(s.Message, "running "+s.Version), 1000)
	if s.Changes == "" {
		return message
	}
	return message + " (" + text.Clip(s.Changes, 400) + ")"
}

func (n *Node) event(ctx context.Context, node *corev1.Node, state reboot.State, message string) {
	kind, now := corev1.EventTypeNormal, metav1.Now()
	if state == reboot.RolledBack || state == reboot.Failing {
		kind = corev1.EventTypeWarning
	}
	reason := "OSUpgrade"
	for word := range strings.FieldsFuncSeq(string(state), func(r rune) bool { return r == '-' }) {
		reason += strings.ToUpper(word[:1]) + word[1:]
	}
	// Events of an object that has no namespace go to the default one.
	_, err := n.Core.Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "osupgrade-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
		Source:         corev1.EventSource{Component: kube.Manager, Host: node.Name},
		Type:           kind, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}, metav1.CreateOptions{FieldManager: kube.Manager})
	if err != nil {
		logrus.Warnf("an Event was not recorded: %v", err)
	}
}
