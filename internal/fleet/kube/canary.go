package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	leasev1 "k8s.io/api/coordination/v1"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	annotationPassed  = "osupgrade/passed"
	annotationUntil   = "osupgrade/until"
	annotationBootID  = "osupgrade/boot-id"
	annotationWarning = "osupgrade/warning"
	annotationExcused = "osupgrade/excused"
)

// Canary is the one node that tries an image before all others.
type Canary struct {
	Name string `json:"name"`
	// Claim keeps its Image when no node holds it.
	Claim Claim `json:"claim"`
	// Passed names the node that has proved the image.
	Passed string `json:"-"`
	// Until is the end of the soak, which began in the boot BootID. Warning is the fault that restarted the soak, if
	// one did.
	Until   time.Time `json:"until,omitzero"`
	BootID  string    `json:"-"`
	Warning string    `json:"warning,omitempty"`
	// Excused lists the nodes whose trial or soak was ended by a fault of their own, or by their deletion.
	Excused []string `json:"excused,omitempty"`
	lease   *leasev1.Lease
}

func canaryName(image Image) string {
	sum := sha256.Sum256([]byte(cmp.Or(image.ConfigDigest, image.Digest)))
	return fmt.Sprintf("%s%x", kindCanary, sum[:8])
}

// Canary returns the canary record for the image. It may have no Lease yet.
func (b Board) Canary(image Image) Canary {
	name := canaryName(image)
	for _, c := range b.Canaries {
		if c.Name == name {
			return c
		}
	}
	return Canary{Name: name, Claim: Claim{Image: image}}
}

// Vacate frees the canary's place for another node.
func (c *Canary) Vacate() {
	c.Claim, c.Until, c.BootID, c.Warning = Claim{Image: c.Claim.Image}, time.Time{}, "", ""
}

func canaryOf(lease *leasev1.Lease) Canary {
	a := lease.Annotations
	return Canary{
		Name: lease.Name, Claim: claimOf(lease), Passed: a[annotationPassed], Until: ParseTimestamp(a[annotationUntil]),
		BootID: a[annotationBootID], Warning: a[annotationWarning], Excused: strings.Fields(a[annotationExcused]), lease: lease,
	}
}

// WriteCanary stores the canary, unless it has changed since it was read or written.
func (l Leases) WriteCanary(ctx context.Context, c *Canary) (written bool, err error) {
	lease := l.edit(c.lease, c.Name, c.Name)
	setClaim(lease, c.Claim)
	a := lease.Annotations
	Set(a, annotationPassed, c.Passed)
	Set(a, annotationUntil, Timestamp(c.Until))
	Set(a, annotationBootID, c.BootID)
	Set(a, annotationWarning, text.Clip(c.Warning, maxReason))
	Set(a, annotationExcused, strings.Join(c.Excused, " "))
	if lease, err = l.write(ctx, lease); lease != nil {
		c.lease = lease
	}
	return lease != nil, err
}

// Forget deletes the canary's Lease, so the next node that asks becomes the image's canary.
func (l Leases) Forget(ctx context.Context, c Canary) error { return l.delete(ctx, c.Name) }
