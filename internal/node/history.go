package node

import (
	"context"
	"time"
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
}

// History lists the node's last events, the oldest first.
func (n *Node) History(ctx context.Context) ([]Event, error) {
	return with(ctx, n, glance, func(h *hold) ([]Event, error) {
		events := []Event{}
		for _, e := range h.History {
			events = append(events, Event{e.Time, e.Event, e.Deployment, e.Version, e.Image, e.Digest, e.Reason, e.Message, e.Check, e.Output})
		}
		return events, nil
	})
}
