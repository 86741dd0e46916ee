package persist

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
)

// What verify finds has a file of its own, since verify does not lock the records.
func (b Boot) damageFile() string { return filepath.Join(b.Records(), "damage.json") }

// Damage returns what verify last found.
func (b Boot) Damage() state.Damage {
	damage, err := record.Load[state.Damage](b.damageFile())
	damage.Unreadable = err != nil && !errors.Is(err, fs.ErrNotExist)
	return damage
}

// SaveDamage durably records what verify has found.
func (b Boot) SaveDamage(damage state.Damage) error {
	if b == "" {
		return errors.New("the boot partition is not mounted")
	}
	damage.Format = record.Format
	if err := record.SavePrivate(b.damageFile(), damage); err != nil {
		return err
	}
	return record.SyncFS(string(b))
}
