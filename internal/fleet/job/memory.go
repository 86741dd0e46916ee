package job

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

const (
	memoryFile  = "jobs.json"
	maxRequests = 32
)

// memory is jobs.json: what became of the latest requests, the oldest first.
type memory struct {
	Format   int            `json:"format"`
	Requests []entry        `json:"requests"`
	Rest     record.Unknown `json:",embed"`

	path string
}

// entry is one request. ID, Image and Tag together name it, since a Plan's hash
// stays the same when only its arguments are corrected.
type entry struct {
	ID    string `json:"id,omitempty"`
	Image string `json:"image,omitempty"`
	Tag   string `json:"tag,omitempty"`

	Time time.Time `json:"time"`
	// Name is the image with its tag, and Resolved what that pointed at.
	Name     string `json:"name"`
	Resolved string `json:"resolved"`
	// Deployment has the image, whose platform manifest is Digest.
	Deployment int    `json:"deployment,omitzero"`
	Digest     string `json:"digest,omitempty"`
	// Retried is set once --retry is spent: a rerun must not reboot again.
	Retried bool           `json:"retried,omitzero"`
	Rest    record.Unknown `json:",embed"`
}

func loadMemory(dir string) (*memory, error) {
	path := filepath.Join(dir, memoryFile)
	m, err := record.Load[memory](path)
	if errors.Is(err, record.ErrDamaged) {
		// The node's own records still keep a failed image from a second trial.
		logrus.Warnf("earlier requests are forgotten, and their tags are resolved anew: %v", err)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	m.Format, m.path = record.Format, path
	return &m, nil
}

func (e entry) sameRequest(other entry) bool {
	return e.ID == other.ID && e.Image == other.Image && e.Tag == other.Tag
}

// recall gives the request's entry, which has no Resolved if it is new.
func (m *memory) recall(r Request) entry {
	e := entry{ID: r.ID, Image: r.Image, Tag: r.Tag}
	if i := slices.IndexFunc(m.Requests, e.sameRequest); i >= 0 {
		return m.Requests[i]
	}
	return e
}

func (m *memory) keep(e entry) error {
	m.Requests = append(slices.DeleteFunc(m.Requests, e.sameRequest), e)
	m.Requests = m.Requests[max(0, len(m.Requests)-maxRequests):]
	if err := record.SavePrivate(m.path, m); err != nil {
		return fmt.Errorf("the request could not be recorded, and nothing is rebooted without that: %w", err)
	}
	return nil
}
