package flow

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
)

const (
	// Space that is given up when the records find the boot partition full.
	reserveFile = recordsDir + "/reserve"
	reserveSize = 1 << 20
)

// save writes the reason before the effect, so that Settle can finish the job.
// The order is written even if the records cannot be: a rollback has to work.
func (h *hold) save() error { return errors.Join(h.saveRecords(), h.saveOrder()) }

func (h *hold) saveOrder() error { return h.grub.Set(h.Order) }

func (h *hold) saveRecords() error {
	h.Format = record.Format
	path := filepath.Join(h.boot, stateFile)
	if old, err := record.Load[state.Records](path); err == nil && record.Same(old, h.Records) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	err := record.Save(path, h.Records)
	if errors.Is(err, unix.ENOSPC) && os.Remove(filepath.Join(h.boot, reserveFile)) == nil {
		logrus.Warn("the boot partition is full: remove what does not belong there")
		if err = record.SyncFS(h.boot); err == nil {
			err = record.Save(path, h.Records)
		}
	}
	if err != nil {
		return err
	}
	// Whoever looks at the disk offline replays no journal.
	return record.SyncFS(h.boot)
}

// provide keeps what a bad day needs on the boot partition. Failing at that is
// no reason to fail a command.
func (h *hold) provide() {
	reserve := filepath.Join(h.boot, reserveFile)
	if _, err := os.Stat(reserve); err != nil {
		if err := record.WriteFile(reserve, make([]byte, reserveSize), 0o600); err != nil {
			logrus.Warnf("no space is held in reserve for the records: %v", err)
		}
	}
	h.copyBootCode()
	current := h.InUse()
	if h.Phase(current) != state.Good || h.online() && live.ReadFacts().Degraded != "" || h.mountData() != nil || !h.data.Has(current.Info.ID) {
		return
	}
	if err := h.saveRescue(); err != nil {
		logrus.Warnf("the rescue copy of /etc is not up to date: %v", err)
	}
}
