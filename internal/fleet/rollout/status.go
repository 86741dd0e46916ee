// Package rollout is `osupgrade fleet`: it shows a cluster's rollout, and stops and starts it.
package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/fleet/daemonset"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Status is the rollout as the cluster sees it.
type Status struct {
	Format int    `json:"format"`
	Nodes  []Node `json:"nodes"`
	// Slots lists those that are held.
	Slots []kube.Slot `json:"slots"`
	Halts []kube.Halt `json:"halts"`
	// Canaries lists those that have yet to prove their image.
	Canaries []kube.Canary `json:"canaries"`
	Progress []Progress    `json:"progress"`
	Paused   time.Time     `json:"paused,omitzero"`
	// BadSettings says why nodes refuse the ConfigMap.
	BadSettings string `json:"badSettings,omitempty"`
}

// Node is what one agent last reported.
type Node struct {
	Name        string        `json:"name"`
	Group       string        `json:"group"`
	Version     string        `json:"version"`
	Digest      string        `json:"digest"`
	NextVersion string        `json:"nextVersion"`
	State       reboot.State  `json:"state"`
	Waiting     reboot.Reason `json:"waiting"`
	Message     string        `json:"message"`
	Since       time.Time     `json:"since"`
	// Down is "NotReady" or "cordoned" for a Node that is out of service.
	Down string `json:"down,omitempty"`
	Held bool   `json:"held,omitempty"`
}

// ReadStatus lists the nodes by group and name.
func ReadStatus(ctx context.Context, client *kube.Client, namespace string, now time.Time) (Status, error) {
	board, err := client.LeasesIn(namespace).Read(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Format: record.Format, Nodes: []Node{}, Paused: board.Paused, Halts: append([]kube.Halt{}, board.Halts...),
		Slots:    append([]kube.Slot{}, slices.DeleteFunc(board.Slots, func(s kube.Slot) bool { return s.Claim.Node == "" })...),
		Canaries: append([]kube.Canary{}, slices.DeleteFunc(board.Canaries, func(c kube.Canary) bool { return c.Claim.Node == "" })...),
	}
	if err := client.EachNode(ctx, kube.LabelState, func(n *corev1.Node) { s.Nodes = append(s.Nodes, nodeOf(n)) }); err != nil {
		return Status{}, err
	}
	slices.SortFunc(s.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name)) })
	s.Progress = s.progress(now)
	s.BadSettings, err = badSettings(ctx, client, namespace)
	return s, err
}

func nodeOf(n *corev1.Node) Node {
	l, a := n.Labels, n.Annotations
	return Node{
		Name: n.Name, Group: l[kube.LabelGroup], Version: l[kube.LabelVersion], State: reboot.State(l[kube.LabelState]),
		Digest: a[kube.AnnotationDigest], NextVersion: a[kube.AnnotationNextVersion], Message: a[kube.AnnotationMessage],
		Waiting: reboot.Reason(a[kube.AnnotationWaiting]), Since: kube.ParseTimestamp(a[kube.AnnotationSince]),
		Down: kube.Down(n), Held: kube.Held(l),
	}
}

// badSettings validates the ConfigMap. It returns "" if there is none, or if the user may not read it.
func badSettings(ctx context.Context, client *kube.Client, namespace string) (string, error) {
	settings, err := client.Core.ConfigMaps(namespace).Get(ctx, daemonset.ConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("reading the ConfigMap: %w", err)
	}
	if err := daemonset.Check(settings.Data); err != nil {
		return err.Error(), nil
	}
	return "", nil
}

// Watch shows the status, and then each change of it until ctx ends. Only its
// first read must succeed, since the rollout may reboot the API server.
func Watch(ctx context.Context, client *kube.Client, namespace string, show func(Status) error) error {
	var shown Status
	for first := true; ; first = false {
		s, err := ReadStatus(ctx, client, namespace, time.Now())
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && first:
			return err
		case err != nil:
			logrus.Warnf("trying again: %v", err)
		case first || !record.Same(s, shown):
			shown = s
			if err := show(s); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
		// Each read lists all Nodes, so a large fleet is read less often.
		case <-time.After(2*time.Second + time.Duration(len(shown.Nodes))*4*time.Millisecond):
		}
	}
}
