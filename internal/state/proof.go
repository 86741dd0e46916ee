package state

import (
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// proofLasts limits how long unnoticed disk corruption can pass from one snapshot to the next.
const proofLasts = 7 * 24 * time.Hour

// Proof says that a deployment's files were as its index has them.
type Proof struct {
	// Stamp is the store's, from just after the deployment was written.
	Stamp string `json:"stamp"`
	// Time is when all files were last written or read back, in it or in an ancestor.
	Time time.Time      `json:"time"`
	Rest record.Unknown `json:",embed"`
}

// Damage is what verify last found. The zero value is nothing.
type Damage struct {
	Format int `json:"format"`
	// Time is no earlier than any proof that the node had then. Those proofs are void.
	Time time.Time `json:"time"`
	// Deployments lists the damaged ones, and those that may share their files unread.
	Deployments []int `json:"deployments"`
	// Unreadable says that there is a finding, which could not be read. It voids every proof.
	Unreadable bool           `json:"-"`
	Rest       record.Unknown `json:",embed"`
}

// Suspects reports whether the deployment was damaged, or may have been.
func (damage Damage) Suspects(d *Deployment) bool {
	return slices.Contains(damage.Deployments, d.Info.ID)
}

// Voids reports whether the deployment's files have not been read back since the finding.
func (damage Damage) Voids(d *Deployment) bool {
	return damage.Unreadable || d.Proof != nil && !d.Proof.Time.After(damage.Time)
}

// WithDamage adds a finding to the earlier one. It reports whether that matters to an upgrade,
// which it does if a snapshot could inherit the damage, or the pending deployment has it.
func (s *State) WithDamage(earlier Damage, damaged []int) (_ Damage, matters bool) {
	found := Damage{Time: s.Now, Rest: earlier.Rest}
	for _, d := range s.Deployments {
		isDamaged := slices.Contains(damaged, d.Info.ID)
		if isDamaged || d.Proof != nil || earlier.Suspects(d) {
			found.Deployments = append(found.Deployments, d.Info.ID)
		}
		if d.Proof != nil && d.Proof.Time.After(found.Time) {
			found.Time = d.Proof.Time
		}
		matters = matters || d.Proof != nil || isDamaged && d == s.Pending()
	}
	return found, matters && len(damaged) > 0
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
