package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"

	leasev1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	leaseclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	labelKind = "osupgrade/lease"
	kindSlot  = "slot"
	kindHalt  = "halt"

	annotationFormat       = "osupgrade/format"
	annotationVersion      = "osupgrade/version"
	annotationConfigDigest = "osupgrade/config-digest"
	annotationHolderUID    = "osupgrade/holder-uid"
	annotationQueue        = "osupgrade/queue"
	annotationCounted      = "osupgrade/counted"
)

// Leases holds the slots that admit nodes to a reboot, and the halts that stop
// an image. They share a namespace, so that one consistent list shows them all.
type Leases struct{ api leaseclient.LeaseInterface }

// LeasesIn makes no request.
func (c *Client) LeasesIn(namespace string) Leases { return Leases{c.leases.Leases(namespace)} }

// Slot admits one node of a group. It never expires: a node that is dead may
// have died of the image, and the next must not try it.
type Slot struct {
	Name  string `json:"name"`
	Group string `json:"group"`
	Claim Claim  `json:"claim"`
	Queue Queue  `json:"-"`
	lease *leasev1.Lease
}

// Claim says who holds a slot. It is empty for a free one.
type Claim struct {
	Node    string    `json:"node"`
	UID     types.UID `json:"-"`
	Version string    `json:"version"`
	Since   time.Time `json:"since"`
}

// Queue is how many nodes of the group were waiting, and when.
type Queue struct {
	Length  int
	Counted time.Time
}

// Halt keeps every node from an image that failed on one.
type Halt struct {
	Version      string    `json:"version"`
	Digest       string    `json:"digest"`
	ConfigDigest string    `json:"configDigest"`
	Node         string    `json:"node"`
	Since        time.Time `json:"since"`
	name         string
}

// Read returns all slots and halts as of one instant.
func (l Leases) Read(ctx context.Context) (slots []Slot, halts []Halt, err error) {
	list, err := l.api.List(ctx, metav1.ListOptions{LabelSelector: labelKind})
	if err != nil {
		return nil, nil, fmt.Errorf("listing Leases: %w", err)
	}
	for _, lease := range list.Items {
		a := lease.Annotations
		if format, _ := strconv.Atoi(a[annotationFormat]); format > record.Format {
			return nil, nil, fmt.Errorf("the Lease %s has format %d, and was %w", lease.Name, format, record.ErrNewer)
		}
		claim := Claim{Node: ptr.Deref(lease.Spec.HolderIdentity, ""), UID: types.UID(a[annotationHolderUID]), Version: a[annotationVersion]}
		if lease.Spec.AcquireTime != nil {
			claim.Since = lease.Spec.AcquireTime.UTC()
		}
		switch lease.Labels[labelKind] {
		case kindSlot:
			length, _ := strconv.Atoi(a[annotationQueue])
			slots = append(slots, Slot{lease.Name, lease.Labels[LabelGroup], claim, Queue{length, ParseTimestamp(a[annotationCounted])}, &lease})
		case kindHalt:
			halts = append(halts, Halt{claim.Version, a[AnnotationDigest], a[annotationConfigDigest], claim.Node, claim.Since, lease.Name})
		}
	}
	return slots, halts, nil
}

// NewSlot is a slot that has no Lease yet.
func NewSlot(group string, index int) Slot {
	return Slot{Name: fmt.Sprintf("slot.%s.%d", group, index), Group: group}
}

// Write stores the slot's Claim and Queue, unless the slot has changed since it
// was read. That comparison is all that keeps two nodes apart. A free slot
// keeps its Lease, so that it cannot be taken and freed again unnoticed.
func (l Leases) Write(ctx context.Context, s Slot) (written bool, err error) {
	lease := newLease(s.Name, kindSlot)
	if s.lease != nil {
		lease = s.lease.DeepCopy()
	}
	lease.Labels[LabelGroup] = s.Group
	setClaim(lease, s.Claim)
	Set(lease.Annotations, annotationQueue, strconv.Itoa(s.Queue.Length))
	Set(lease.Annotations, annotationCounted, Timestamp(s.Queue.Counted))
	if s.lease == nil {
		_, err = l.api.Create(ctx, lease, metav1.CreateOptions{FieldManager: Manager})
	} else {
		_, err = l.api.Update(ctx, lease, metav1.UpdateOptions{FieldManager: Manager})
	}
	switch {
	case err == nil:
		return true, nil
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return false, nil
	}
	return false, fmt.Errorf("writing Lease %s: %w", s.Name, err)
}

// Halt stops an image for all groups.
func (l Leases) Halt(ctx context.Context, h Halt) error {
	sum := sha256.Sum256([]byte(h.Digest))
	lease := newLease(fmt.Sprintf("halt.%x", sum[:8]), kindHalt)
	setClaim(lease, Claim{Node: h.Node, Version: h.Version, Since: h.Since})
	Set(lease.Annotations, AnnotationDigest, h.Digest)
	Set(lease.Annotations, annotationConfigDigest, h.ConfigDigest)
	if _, err := l.api.Create(ctx, lease, metav1.CreateOptions{FieldManager: Manager}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("halting the image for the fleet: %w", err)
	}
	return nil
}

// Lift removes a halt that Read returned.
func (l Leases) Lift(ctx context.Context, h Halt) error {
	if err := l.api.Delete(ctx, h.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting Lease %s: %w", h.name, err)
	}
	return nil
}

func newLease(name, kind string) *leasev1.Lease {
	return &leasev1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{labelKind: kind}}}
}

func setClaim(lease *leasev1.Lease, c Claim) {
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotationFormat, strconv.Itoa(record.Format))
	Set(lease.Annotations, annotationHolderUID, string(c.UID))
	Set(lease.Annotations, annotationVersion, text.Clip(c.Version, 200))
	lease.Spec.HolderIdentity, lease.Spec.AcquireTime = nil, nil
	if c.Node != "" {
		lease.Spec.HolderIdentity, lease.Spec.AcquireTime = &c.Node, &metav1.MicroTime{Time: c.Since}
	}
}
