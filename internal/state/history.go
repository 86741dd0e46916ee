package state

import (
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// The caps on what the history keeps of the journal.
const (
	MaxUnits    = 8
	MaxLogLines = 10
	maxLogLine  = 200
	// Older failures keep the names of their units, and lose the lines.
	maxFailuresWithLog = 4
)

// Event is one line of the history.
type Event struct {
	Time       time.Time `json:"time"`
	Event      EventKind `json:"event"`
	Deployment int       `json:"deployment,omitzero"`
	Version    string    `json:"version,omitempty"`
	Image      string    `json:"image,omitempty"`
	Digest     string    `json:"digest,omitempty"`
	Reason     string    `json:"reason,omitempty"`
	Message    string    `json:"message,omitempty"`
	Check      string    `json:"check,omitempty"`
	Output     string    `json:"output,omitempty"`
	// BootID is the boot that failed, as journalctl takes it.
	BootID string         `json:"bootId,omitempty"`
	Units  []Unit         `json:"units,omitempty"`
	Rest   record.Unknown `json:",embed"`
}

// Unit is a systemd unit that failed or hung, with its last lines in the journal.
type Unit struct {
	Name string         `json:"name"`
	Log  []string       `json:"log,omitempty"`
	Rest record.Unknown `json:",embed"`
}

// NewUnit keeps the end of a unit's log, as printable text.
func NewUnit(name, log string) Unit {
	u := Unit{Name: name}
	for _, line := range last(strings.FieldsFunc(log, func(r rune) bool { return r == '\n' }), MaxLogLines) {
		u.Log = append(u.Log, text.Clip(text.Line(line), maxLogLine))
	}
	return u
}

// Blame adds units to the failure of this boot.
func (s *State) Blame(units []Unit) {
	withLog := 0
	for i := range slices.Backward(s.History) {
		e := &s.History[i]
		if e.Event == EventFailed && e.BootID == journalID(s.BootID) && withLog == 0 {
			e.Units = units[:min(len(units), MaxUnits)]
		}
		if len(e.Units) > 0 {
			withLog++
		}
		if withLog > maxFailuresWithLog {
			for j := range e.Units {
				e.Units[j].Log = nil
			}
		}
	}
}

// journalID drops the dashes of the kernel's boot id, which journalctl -b refuses.
func journalID(bootID string) string { return strings.ReplaceAll(bootID, "-", "") }

// Log adds an event about an image to the history.
func (s *State) Log(info deployment.Info, e Event) {
	e.Time, e.Deployment, e.Version, e.Image, e.Digest = s.Now, info.ID, info.Version, info.Image, info.Digest
	e.Message, e.Output = text.Clip(e.Message, maxText), text.Clip(e.Output, maxText)
	s.History = last(append(s.History, e), maxEvents)
}
