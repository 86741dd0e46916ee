package state

import (
	"time"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/record"
	"github.com/osupgrade/osupgrade/internal/text"
)

// Event is one line of the history.
type Event struct {
	Time       time.Time      `json:"time"`
	Event      string         `json:"event"`
	Deployment int            `json:"deployment,omitzero"`
	Version    string         `json:"version,omitempty"`
	Image      string         `json:"image,omitempty"`
	Digest     string         `json:"digest,omitempty"`
	Reason     string         `json:"reason,omitempty"`
	Message    string         `json:"message,omitempty"`
	Check      string         `json:"check,omitempty"`
	Output     string         `json:"output,omitempty"`
	Rest       record.Unknown `json:",embed"`
}

// Log adds an event about an image to the history.
func (s *State) Log(info deployment.Info, e Event) {
	e.Time, e.Deployment, e.Version, e.Image, e.Digest = s.Now, info.ID, info.Version, info.Image, info.Digest
	e.Message, e.Output = text.Clip(e.Message, maxText), text.Clip(e.Output, maxText)
	s.History = last(append(s.History, e), maxEvents)
}
