package persist

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Boot is the path where the boot partition is mounted. What is kept there is
// available when the data partition is not.
type Boot string

// Records is the directory of the node's records, and of the agent's and the job's.
func (b Boot) Records() string { return filepath.Join(string(b), "records") }

// RescueFile is the rescue copy of /etc.
func (b Boot) RescueFile() string { return filepath.Join(b.Records(), "rescue.json") }

func (b Boot) stateFile() string   { return filepath.Join(b.Records(), "state.json") }
func (b Boot) reserveFile() string { return filepath.Join(b.Records(), "reserve") }

// Load reads the node's records.
func (b Boot) Load() (state.Records, error) {
	records, err := record.Load[state.Records](b.stateFile())
	records.Deployments = slices.DeleteFunc(records.Deployments, func(d *state.Deployment) bool { return d == nil })
	for _, d := range records.Deployments {
		if d.Damage != "" {
			d.Condition = state.Unreadable // until it is checked again
		}
	}
	b.addOutputs(&records)
	return records.FromStored(), err
}

// Save writes the records, if they have changed.
func (b Boot) Save(records state.Records) error {
	records.Format = record.Format
	records = b.setOutputsApart(records.ToStored())
	defer b.makeOtherRecordsPrivate()
	if old, err := record.Load[state.Records](b.stateFile()); err == nil && record.Same(old, records) {
		return nil
	} else if errors.Is(err, record.ErrDamaged) {
		record.KeepDamaged(b.stateFile())
	}
	if err := os.MkdirAll(b.Records(), 0o755); err != nil {
		return err
	}
	err := record.Save(b.stateFile(), records)
	if errors.Is(err, unix.ENOSPC) && os.Remove(b.reserveFile()) == nil {
		logrus.Warn("the boot partition is full: remove what does not belong there")
		if err = record.SyncFS(string(b)); err == nil {
			err = record.Save(b.stateFile(), records)
		}
	}
	if err != nil {
		return err
	}
	// Flush everything, since a reader of the offline disk does not replay the journal.
	return record.SyncFS(string(b))
}

// Reserve makes a file that Save can delete when it finds the partition full.
func (b Boot) Reserve() error {
	if _, err := os.Stat(b.reserveFile()); err == nil {
		return nil
	}
	return record.WriteFile(b.reserveFile(), make([]byte, 1<<20), 0o600)
}
