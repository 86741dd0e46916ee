package kube

import (
	"context"
	"fmt"
	"strconv"
	"strings"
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

// The admission policy in deploy/agent knows these names too.
const (
	labelKind = "osupgrade/lease"
	kindSlot  = "slot"
	kindHalt  = "halt"
	kindPause = "pause"
	// A canary's kind ends in a hash of its image, so that a list can leave out
	// those of all other images.
	kindCanary = "canary."
	// labelReclaimed marks a write to another node's claim. The admission policy requires it, so that it has to look
	// up Nodes only for those writes.
	labelReclaimed = "osupgrade/reclaimed"

	annotationFormat       = "osupgrade/format"
	annotationVersion      = "osupgrade/version"
	annotationConfigDigest = "osupgrade/config-digest"
	annotationHolderUID    = "osupgrade/holder-uid"
	annotationStage        = "osupgrade/stage"
)

// Leases holds what the nodes of a fleet agree on. They share a namespace, so
// that one consistent list shows them all.
type Leases struct {
	api leaseclient.LeaseInterface
	// Writer is the node that writes them, if a node does.
	Writer string
}

// LeasesIn returns the Leases of a namespace. It does not contact the server.
func (c *Client) LeasesIn(namespace string) Leases { return Leases{api: c.leases.Leases(namespace)} }

// Board is a consistent snapshot of the Leases.
type Board struct {
	Slots    []Slot
	Halts    []Halt
	Canaries []Canary
	// Paused is the time at which the fleet was paused, or zero.
	Paused time.Time
}

// Image is what a node tries.
type Image struct {
	Version      string `json:"version"`
	Digest       string `json:"digest"`
	ConfigDigest string `json:"configDigest"`
}

// Same compares images as a node's quarantine does: an image that is only compressed differently is the same.
func (i Image) Same(other Image) bool {
	return i.Digest != "" && i.Digest == other.Digest || i.ConfigDigest != "" && i.ConfigDigest == other.ConfigDigest
}

// Claim says who holds a slot, or is a canary. It is empty for a free one.
type Claim struct {
	Node string    `json:"node"`
	UID  types.UID `json:"-"`
	Image
	Since time.Time `json:"since"`
	Stage Stage     `json:"stage"`
}

// Stage is how far a node has come with the image that it claims.
type Stage string

const (
	// Chosen: the node has not armed the image yet.
	Chosen Stage = "chosen"
	// Trying: the node may have booted the image.
	Trying Stage = "trying"
	// Soaking: the node has confirmed the image, and must now stay healthy.
	Soaking Stage = "soaking"
	// Resumed: the image failed on the node, and a person has since lifted the halt.
	Resumed Stage = "resumed"
)

// Read lists all Leases.
func (l Leases) Read(ctx context.Context) (Board, error) { return l.read(ctx, labelKind) }

// ReadFor leaves out the canaries of other images, which pile up over the years.
func (l Leases) ReadFor(ctx context.Context, image Image) (Board, error) {
	return l.read(ctx, fmt.Sprintf("%s in (%s,%s,%s,%s)", labelKind, kindSlot, kindHalt, kindPause, canaryName(image)))
}

func (l Leases) read(ctx context.Context, selector string) (b Board, err error) {
	list, err := l.api.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return b, fmt.Errorf("listing Leases: %w", err)
	}
	for _, lease := range list.Items {
		if format, _ := strconv.Atoi(lease.Annotations[annotationFormat]); format > record.Format {
			return b, fmt.Errorf("the Lease %s has format %d, and was %w", lease.Name, format, record.ErrNewer)
		}
		switch kind := lease.Labels[labelKind]; {
		case kind == kindSlot:
			b.Slots = append(b.Slots, slotOf(&lease))
		case kind == kindHalt:
			b.Halts = append(b.Halts, haltOf(&lease))
		case kind == kindPause:
			b.Paused = lease.CreationTimestamp.UTC()
		case strings.HasPrefix(kind, kindCanary):
			b.Canaries = append(b.Canaries, canaryOf(&lease))
		}
	}
	return b, nil
}

// edit returns a copy of read to modify, or a new Lease if read is nil.
func (l Leases) edit(read *leasev1.Lease, name, kind string) *leasev1.Lease {
	lease := &leasev1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{labelKind: kind}}}
	if read != nil {
		lease = read.DeepCopy()
	}
	delete(lease.Labels, labelReclaimed)
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder != "" && holder != l.Writer {
		lease.Labels[labelReclaimed] = "true"
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotationFormat, strconv.Itoa(record.Format))
	return lease
}

// write returns nil if somebody else has changed or created the Lease since it was read. This compare-and-swap is
// the only lock between nodes.
func (l Leases) write(ctx context.Context, lease *leasev1.Lease) (written *leasev1.Lease, err error) {
	if lease.ResourceVersion == "" {
		written, err = l.api.Create(ctx, lease, metav1.CreateOptions{FieldManager: Manager})
	} else {
		written, err = l.api.Update(ctx, lease, metav1.UpdateOptions{FieldManager: Manager})
	}
	switch {
	case err == nil:
		return written, nil
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return nil, nil
	}
	return nil, fmt.Errorf("writing Lease %s: %w", lease.Name, err)
}

func (l Leases) delete(ctx context.Context, name string) error {
	if err := l.api.Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting Lease %s: %w", name, err)
	}
	return nil
}

func imageOf(lease *leasev1.Lease) Image {
	a := lease.Annotations
	return Image{Version: a[annotationVersion], Digest: a[AnnotationDigest], ConfigDigest: a[annotationConfigDigest]}
}

func setImage(lease *leasev1.Lease, i Image) {
	Set(lease.Annotations, annotationVersion, text.Clip(i.Version, 200))
	Set(lease.Annotations, AnnotationDigest, i.Digest)
	Set(lease.Annotations, annotationConfigDigest, i.ConfigDigest)
}

func claimOf(lease *leasev1.Lease) Claim {
	c := Claim{Node: ptr.Deref(lease.Spec.HolderIdentity, ""), UID: types.UID(lease.Annotations[annotationHolderUID]), Image: imageOf(lease)}
	if lease.Spec.AcquireTime != nil {
		c.Since = lease.Spec.AcquireTime.UTC()
	}
	// The stored form is NODE/STAGE. A stage that an earlier holder left behind does not count.
	if stage, ok := strings.CutPrefix(lease.Annotations[annotationStage], c.Node+"/"); ok {
		c.Stage = Stage(stage)
	}
	return c
}

func setClaim(lease *leasev1.Lease, c Claim) {
	setImage(lease, c.Image)
	Set(lease.Annotations, annotationHolderUID, string(c.UID))
	delete(lease.Annotations, annotationStage)
	if c.Stage != "" {
		lease.Annotations[annotationStage] = c.Node + "/" + string(c.Stage)
	}
	lease.Spec.HolderIdentity, lease.Spec.AcquireTime = nil, nil
	if c.Node != "" {
		lease.Spec.HolderIdentity, lease.Spec.AcquireTime = &c.Node, &metav1.MicroTime{Time: c.Since}
	}
}
