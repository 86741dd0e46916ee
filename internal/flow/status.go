package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Status is the answer of `osupgrade status --json`.
type Status struct {
	Format int    `json:"format"`
	Layout Layout `json:"layout"`
	// Booted is nil offline.
	Booted      *int         `json:"booted"`
	Next        int          `json:"next"`
	Deployments []Deployment `json:"deployments"`
	Tracking    Tracking     `json:"tracking"`
	Quarantine  []Quarantine `json:"quarantine"`
	Waiting     []Wait       `json:"waiting"`
	// Degraded says why this boot runs without the data partition.
	Degraded string   `json:"degraded,omitempty"`
	Faults   []string `json:"faults"`
	// SetAside lists each /etc that no deployment claims.
	SetAside []persist.Aside `json:"setAside,omitempty"`
}

// Deployment is one deployment in a Status.
type Deployment struct {
	ID           int         `json:"id"`
	State        state.Phase `json:"state"`
	Version      string      `json:"version"`
	Image        string      `json:"image"`
	Digest       string      `json:"digest"`
	Resolved     string      `json:"resolved"`
	ConfigDigest string      `json:"configDigest"`
	Parent       int         `json:"parent,omitempty"`
	Place        string      `json:"place"`
	OS           string      `json:"os"`
	Kernel       string      `json:"kernel"`
	KernelArgs   []string    `json:"kernelArgs"`
	Signed       bool        `json:"signed"`
	Signers      []string    `json:"signers"`
	Created      time.Time   `json:"created"`
	// TriesLeft is set for a trial, and Reason and Message for a failure.
	TriesLeft *int         `json:"triesLeft,omitempty"`
	Reason    state.Reason `json:"reason,omitempty"`
	Message   string       `json:"message,omitempty"`
	Damage    string       `json:"damage,omitempty"`
	Conflicts []string     `json:"conflicts,omitempty"`
}

// Tracking says what the agent follows.
type Tracking struct {
	Image  string `json:"image"`
	Paused bool   `json:"paused"`
	// Reason is "rollback", "explicit-image" or "menu".
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// Quarantine is an image that is refused because it failed here.
type Quarantine struct {
	Version string       `json:"version"`
	Digest  string       `json:"digest"`
	Reason  state.Reason `json:"reason"`
	Since   time.Time    `json:"since"`
}

// Wait is something that holds an upgrade up.
type Wait struct {
	Reason string    `json:"reason"`
	For    string    `json:"for"`
	Since  time.Time `json:"since"`
}

// Find gives the deployment with that number, or nil.
func (s Status) Find(id int) *Deployment {
	for i := range s.Deployments {
		if s.Deployments[i].ID == id {
			return &s.Deployments[i]
		}
	}
	return nil
}

// Status writes nothing, and works beside another run.
func (n *Node) Status(ctx context.Context) (Status, error) {
	return with(ctx, n, glance, func(h *hold) (Status, error) { return h.status(), nil })
}

// Peek is Status from the records alone, cheap enough to poll.
func (n *Node) Peek(ctx context.Context) (Status, error) {
	return with(ctx, n, peek, func(h *hold) (Status, error) { return h.status(), nil })
}

// Tend records what has happened since the last write, mends the boot
// partition's files, and checks each deployment for decay. The faults in its
// answer are those that it found.
func (n *Node) Tend(ctx context.Context) (Status, error) {
	return with(ctx, n, steer, func(h *hold) (Status, error) {
		h.provide()
		return h.status(), h.save()
	})
}

// FollowEtc refreshes the booted node's rescue copy unless its /etc still has
// the fingerprint seen, and returns the one that it has now. It takes no lock.
func (n *Node) FollowEtc(ctx context.Context, seen uint64) (uint64, error) {
	return with(ctx, n, peek, func(h *hold) (uint64, error) {
		if h.Phase(h.Current()) != state.Good || h.mountData() != nil || !live.Mounted(live.Boot) {
			return seen, nil
		}
		now, err := h.data.Fingerprint(h.Booted)
		if err == nil && now != seen {
			err = h.saveRescue()
		}
		if err != nil {
			return seen, err
		}
		return now, nil
	})
}

// bootFaults lists each way in which the next boot is not what it should be.
func (h *hold) bootFaults() (faults []error) {
	if h.unscanned != nil {
		faults = append(faults, h.unscanned)
	}
	for _, d := range h.Deployments {
		if err := damaged(d); err != nil && h.Phase(d) != state.Failed {
			faults = append(faults, fmt.Errorf("%w: run osupgrade doctor", err))
		}
	}
	if h.starts == nil {
		faults = append(faults, errors.New("GRUB would find nothing to start: run osupgrade upgrade --reinstall before any reboot"))
	} else if h.starts != h.Next() {
		faults = append(faults, fmt.Errorf("a command was cut short, and GRUB still starts %s in place of %s: run osupgrade repair",
			describe(h.starts), describe(h.Next())))
	}
	return faults
}

func (h *hold) status() Status {
	status := Status{
		Format: record.Format, Layout: h.layout(), Next: cmp.Or(h.starts, h.Next()).Info.ID,
		Quarantine: []Quarantine{}, Waiting: []Wait{}, Faults: []string{},
	}
	for _, d := range h.Deployments {
		status.Deployments = append(status.Deployments, h.report(d))
	}
	for _, b := range h.Blocks {
		if b.Quarantine {
			status.Quarantine = append(status.Quarantine, Quarantine{Version: b.Info.Version, Digest: b.Info.Digest, Reason: b.Reason, Since: b.Time})
		}
	}
	// Without the data partition, the configuration is the fault that shows.
	status.SetAside, _ = h.asides()
	for _, fault := range slices.Concat(h.faults, h.bootFaults()) {
		status.Faults = append(status.Faults, fault.Error())
	}
	status.Faults = append(status.Faults, h.bootCodeFaults()...)
	if h.Paused != nil {
		status.Tracking = Tracking{Paused: true, Reason: h.Paused.Why, Since: h.Paused.Since}
	}
	if c, err := h.config(); err != nil {
		status.Faults = append(status.Faults, err.Error())
	} else if status.Tracking.Image = c.Image; c.Channel.Source() != "" {
		status.Tracking.Image = c.Channel.String()
	}
	if h.online() {
		status.Booted, status.Degraded = &h.Booted, live.ReadFacts().Degraded
		for _, w := range live.Waits() {
			status.Waiting = append(status.Waiting, Wait{Reason: w.Reason, For: w.For, Since: w.Since})
		}
	}
	return status
}

func (h *hold) report(d *state.Deployment) Deployment {
	i := d.Info
	report := Deployment{
		ID: i.ID, State: h.Phase(d), Version: i.Version, Image: i.Image, Digest: i.Digest, Resolved: i.Resolved, ConfigDigest: i.ConfigDigest,
		Parent: i.Parent, Place: d.Place, OS: i.OS, Kernel: i.Kernel, KernelArgs: append([]string{}, i.KernelArgs...),
		Signed: len(i.Signers) > 0, Signers: append([]string{}, i.Signers...), Created: i.Created,
		Damage: d.Damage, Conflicts: d.Conflicts,
	}
	if d.Failure != nil {
		report.Reason, report.Message = d.Failure.Reason, d.Failure.Message
	} else if report.State == state.Trial {
		report.TriesLeft = new(h.Order.Tries)
	}
	return report
}
