package kube

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	leasev1 "k8s.io/api/coordination/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	annotationQueue      = "osupgrade/queue"
	annotationCounted    = "osupgrade/counted"
	annotationCounting   = "osupgrade/counting"
	annotationSize       = "osupgrade/size"
	annotationDown       = "osupgrade/down"
	annotationDownNames  = "osupgrade/down-names"
	annotationLostDigest = "osupgrade/lost-digest"
	annotationLost       = "osupgrade/lost"
)

// Slot lets one node of a group reboot. It never expires: the image may have killed the holder, and then the next
// node must not try it.
type Slot struct {
	Name   string `json:"name"`
	Group  string `json:"group"`
	Claim  Claim  `json:"claim"`
	Census Census `json:"-"`
	Lost   Lost   `json:"-"`
	lease  *leasev1.Lease
}

// Lost lists the latest holders of a slot that were deleted, one after another, during their trials of one image.
type Lost struct {
	Digest string
	Nodes  []string
}

// Census is a count of a group's Nodes. One node takes it, and leaves it in a
// slot for the others.
type Census struct {
	Size int
	// Waiting counts the nodes that poll for a slot.
	Waiting int
	// Down counts the nodes that are out of service and hold no slot. DownNames names the first few.
	Down      int
	DownNames string
	Counted   time.Time
	// Counting is when a node began the next count.
	Counting time.Time
}

// NewSlot is a slot that has no Lease yet.
func NewSlot(group string, index int) Slot {
	return Slot{Name: fmt.Sprintf("slot.%s.%d", group, index), Group: group}
}

func slotOf(lease *leasev1.Lease) Slot {
	a := lease.Annotations
	count := func(key string) int {
		n, _ := strconv.Atoi(a[key])
		return max(n, 0)
	}
	census := Census{
		Size: count(annotationSize), Waiting: count(annotationQueue), Down: count(annotationDown), DownNames: text.Clip(a[annotationDownNames], 900),
		Counted: ParseTimestamp(a[annotationCounted]), Counting: ParseTimestamp(a[annotationCounting]),
	}
	lost := Lost{Digest: a[annotationLostDigest], Nodes: strings.Fields(a[annotationLost])}
	return Slot{Name: lease.Name, Group: lease.Labels[LabelGroup], Claim: claimOf(lease), Census: census, Lost: lost, lease: lease}
}

// WriteSlot stores the slot, unless somebody else has changed it since it was read or written. A free slot keeps
// its Lease, so that the resource version reveals if it was taken and freed in between.
func (l Leases) WriteSlot(ctx context.Context, s *Slot) (written bool, err error) {
	lease := l.edit(s.lease, s.Name, kindSlot)
	lease.Labels[LabelGroup] = s.Group
	setClaim(lease, s.Claim)
	a, c := lease.Annotations, s.Census
	a[annotationSize], a[annotationQueue], a[annotationDown] = strconv.Itoa(c.Size), strconv.Itoa(c.Waiting), strconv.Itoa(c.Down)
	Set(a, annotationDownNames, c.DownNames)
	Set(a, annotationCounted, Timestamp(c.Counted))
	Set(a, annotationCounting, Timestamp(c.Counting))
	Set(a, annotationLostDigest, s.Lost.Digest)
	Set(a, annotationLost, strings.Join(s.Lost.Nodes, " "))
	if lease, err = l.write(ctx, lease); lease != nil {
		s.lease = lease
	}
	return lease != nil, err
}
