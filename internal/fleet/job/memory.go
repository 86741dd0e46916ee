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

// memory is the content of jobs.json: the results of the latest requests, the oldest first.
type memory struct {
	Format   int            `json:"format"`
	Requests []entry        `json:"requests"`
	Rest     record.Unknown `json:",embed"`

	path string
}

// entry is one request. ID, Image and Tag together identify it, because a Plan's hash does not change when only
// its arguments do.
type entry struct {
	ID    string `json:"id,omitempty"`
	Image string `json:"image,omitempty"`
	Tag   string `json:"tag,omitempty"`

	Time time.Time `json:"time"`
	// Name is the image with its tag, and Resolved what that pointed at.
	Name     string `json:"name"`
	Resolved string `json:"resolved"`
	// Deployment is the deployment that holds the image. Digest is the image's platform manifest.
	Deployment int    `json:"deployment,omitzero"`
	Digest     string `json:"digest,omitempty"`
	// Retried is set once --retry has been used, so that a rerun does not reboot again.
	Retried bool           `json:"retried,omitzero"`
	Rest    record.Unknown `json:",embed"`
}

func loadMemory(dir string) (*memory, error) {
	path := filepath.Join(dir, memoryFile)
	m, err := record.Load[memory](path)
	if errors.Is(err, record.ErrDamaged) {
		// The node's own records still keep a failed image from a second trial.
		logrus.Warnf("the record of earlier requests is damaged, so their tags will be resolved again: %v", err)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	m.Format, m.path = record.Format, path
	return &m, nil
}

func (e entry) sameRequest(other entry) bool {
	return e.ID == other.ID && e.Image == other.Image && e.Tag == other.Tag
}

// recall returns the request's entry. For a new request its Resolved is empty.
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
		return fmt.Errorf("the request could not be recorded, so the node will not reboot: %w", err)
	}
	return nil
}
