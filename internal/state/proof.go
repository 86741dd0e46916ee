package state

import (
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// proofLasts bounds how long decay that nobody has noticed can be handed on from snapshot to snapshot.
const proofLasts = 7 * 24 * time.Hour

// Proof says that a deployment's files were as its index has them.
type Proof struct {
	// Stamp is the store's, from just after the deployment was written.
	Stamp string `json:"stamp"`
	// Time is when all files were last written or read back, in it or in an ancestor.
	Time time.Time      `json:"time"`
	Rest record.Unknown `json:",embed"`
}

// Intact reports whether a snapshot of d, which has that stamp now, need not be read back.
// After a failure it must be: decay may have been the cause.
func (s *State) Intact(d *Deployment, stamp string) bool {
	if d == nil || d.Proof == nil || stamp == "" || stamp != d.Proof.Stamp {
		return false
	}
	age := s.Now.Sub(d.Proof.Time)
	failedSince := slices.ContainsFunc(s.Blocks, func(b Block) bool { return !b.Time.Before(d.Proof.Time) })
	return age >= 0 && age < proofLasts && !failedSince
}
