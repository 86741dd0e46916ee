// Package rollout is `osupgrade fleet`: it shows a cluster's rollout, and lifts halts.
package rollout

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Status is the rollout as the cluster sees it.
type Status struct {
	Format int    `json:"format"`
	Nodes  []Node `json:"nodes"`
	// Slots lists those that are held.
	Slots []kube.Slot `json:"slots"`
	Halts []kube.Halt `json:"halts"`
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
}

// ReadStatus lists the nodes by group and name.
func ReadStatus(ctx context.Context, client *kube.Client, namespace string) (Status, error) {
	s := Status{Format: record.Format, Nodes: []Node{}, Slots: []kube.Slot{}, Halts: []kube.Halt{}}
	slots, halts, err := client.LeasesIn(namespace).Read(ctx)
	if err != nil {
		return s, err
	}
	s.Halts = append(s.Halts, halts...)
	s.Slots = append(s.Slots, slices.DeleteFunc(slots, func(s kube.Slot) bool { return s.Claim.Node == "" })...)
	nodes, err := client.Nodes(ctx, kube.LabelState)
	for _, n := range nodes {
		l, a := n.Labels, n.Annotations
		s.Nodes = append(s.Nodes, Node{
			Name: n.Name, Group: l[kube.LabelGroup], Version: l[kube.LabelVersion], State: reboot.State(l[kube.LabelState]),
			Digest: a[kube.AnnotationDigest], NextVersion: a[kube.AnnotationNextVersion], Message: a[kube.AnnotationMessage],
			Waiting: reboot.Reason(a[kube.AnnotationWaiting]), Since: kube.ParseTimestamp(a[kube.AnnotationSince]),
		})
	}
	slices.SortFunc(s.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name)) })
	return s, err
}

// Resume lifts the halts on the image with that version or digest, or all of
// them if which is "". It returns those that it lifted.
func Resume(ctx context.Context, leases kube.Leases, which string) ([]kube.Halt, error) {
	_, halts, err := leases.Read(ctx)
	if err != nil {
		return nil, err
	}
	lifted := []kube.Halt{}
	var others []string
	for _, h := range halts {
		if which != "" && which != h.Version && which != h.Digest {
			others = append(others, h.Version)
			continue
		}
		if err := leases.Lift(ctx, h); err != nil {
			return lifted, err
		}
		lifted = append(lifted, h)
	}
	if len(lifted) == 0 && len(others) > 0 {
		return nil, fault.Usage.Errorf("no-such-halt", "%q is not halted: the halts are on %s", which, strings.Join(others, ", "))
	}
	return lifted, nil
}
