package persist

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
)

// The finding has a file of its own, since verify holds no lock on the records.
func (b Boot) damageFile() string { return filepath.Join(b.Records(), "damage.json") }

// Damage gives what verify last found.
func (b Boot) Damage() state.Damage {
	damage, err := record.Load[state.Damage](b.damageFile())
	damage.Unreadable = err != nil && !errors.Is(err, fs.ErrNotExist)
	return damage
}

// SaveDamage replaces that, durably.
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
