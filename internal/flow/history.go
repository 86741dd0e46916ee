package flow

import (
	"context"
	"time"

	"github.com/osupgrade/osupgrade/internal/machine/health"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Event is one entry of `osupgrade history --json`.
type Event struct {
	Time       time.Time `json:"time"`
	Event      string    `json:"event"`
	Deployment int       `json:"deployment,omitempty"`
	Version    string    `json:"version,omitempty"`
	Image      string    `json:"image,omitempty"`
	Digest     string    `json:"digest,omitempty"`
	Reason     string    `json:"reason,omitempty"`
	Message    string    `json:"message,omitempty"`
	// Check and Output are those of a health check that failed.
	Check  string `json:"check,omitempty"`
	Output string `json:"output,omitempty"`
	// BootID is the boot that failed. NoJournal is set if the running system's
	// journalctl cannot open it.
	BootID    string `json:"bootId,omitempty"`
	NoJournal bool   `json:"noJournal,omitempty"`
	Units     []Unit `json:"units,omitempty"`
}

// Unit is a systemd unit that failed or hung, with its last lines in the journal.
type Unit struct {
	Name string   `json:"name"`
	Log  []string `json:"log,omitempty"`
}

// History lists the node's last events, the oldest first.
func (n *Node) History(ctx context.Context) ([]Event, error) {
	recorded, err := with(ctx, n, glance, func(h *hold) ([]state.Event, error) { return h.History, nil })
	events := []Event{}
	for _, e := range recorded {
		event := Event{
			Time: e.Time, Event: e.Event, Deployment: e.Deployment, Version: e.Version, Image: e.Image, Digest: e.Digest,
			Reason: e.Reason, Message: e.Message, Check: e.Check, Output: e.Output, BootID: e.BootID,
		}
		if n.Disk == "" && e.BootID != "" {
			event.NoJournal = !health.JournalHas(ctx, e.BootID)
			if len(e.Units) == 0 && e.Reason == string(state.NoBoot) {
				// A trial that crashed could record nothing itself.
				e.Units = health.FailedUnits(ctx, e.BootID)
			}
		}
		for _, u := range e.Units {
			event.Units = append(event.Units, Unit{u.Name, u.Log})
		}
		events = append(events, event)
	}
	return events, err
}
