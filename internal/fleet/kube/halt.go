package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	leasev1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	annotationReason   = "osupgrade/reason"
	annotationReporter = "osupgrade/reporter"

	maxReason = 500
)

// Halt blocks an image on all nodes after it has failed on one.
type Halt struct {
	Image
	Node   string    `json:"node"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`
	// Reporter is the node that wrote the halt. It differs from Node if Node could not write it.
	Reporter string `json:"reporter"`
	name     string
}

// Why is the Reason in brackets, after a space, or "" if there is none.
func (h Halt) Why() string {
	if h.Reason == "" {
		return ""
	}
	return " (" + h.Reason + ")"
}

func haltOf(lease *leasev1.Lease) Halt {
	c, a := claimOf(lease), lease.Annotations
	return Halt{Image: c.Image, Node: c.Node, Since: c.Since, Reason: a[annotationReason], Reporter: a[annotationReporter], name: lease.Name}
}

// Halt stops an image for all groups. If the image is already halted, that halt is kept.
func (l Leases) Halt(ctx context.Context, h Halt) error {
	sum := sha256.Sum256([]byte(h.Digest))
	lease := l.edit(nil, fmt.Sprintf("halt.%x", sum[:8]), kindHalt)
	setClaim(lease, Claim{Node: h.Node, Image: h.Image, Since: h.Since})
	Set(lease.Annotations, annotationReason, text.Clip(h.Reason, maxReason))
	Set(lease.Annotations, annotationReporter, h.Reporter)
	written, err := l.write(ctx, lease)
	if err == nil && written == nil {
		err = l.haltUnderAnotherName(ctx, lease, h.Image)
	}
	if err != nil {
		return fmt.Errorf("halting the image for the fleet: %w", err)
	}
	return nil
}

// haltUnderAnotherName handles a halt whose usual name is taken. Any node could create a Lease of that name which
// halts nothing, so unless a real halt exists it uses a generated name, which nobody can take first.
func (l Leases) haltUnderAnotherName(ctx context.Context, lease *leasev1.Lease, image Image) error {
	board, err := l.read(ctx, labelKind+"="+kindHalt)
	if err != nil || slices.ContainsFunc(board.Halts, func(h Halt) bool { return h.Digest == image.Digest && h.ConfigDigest == image.ConfigDigest }) {
		return err
	}
	lease.Name, lease.GenerateName = "", lease.Name+"-"
	_, err = l.api.Create(ctx, lease, metav1.CreateOptions{FieldManager: Manager})
	return err
}

// Lift removes a halt that was read.
func (l Leases) Lift(ctx context.Context, h Halt) error { return l.delete(ctx, h.name) }

// Pause stops new turns. It returns false if they were already stopped.
func (l Leases) Pause(ctx context.Context) (bool, error) {
	lease, err := l.write(ctx, l.edit(nil, kindPause, kindPause))
	return lease != nil, err
}

// Unpause undoes Pause.
func (l Leases) Unpause(ctx context.Context) error { return l.delete(ctx, kindPause) }
