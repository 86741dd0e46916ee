package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

const (
	// takeFromName, in a home, names the deployment whose /etc its next boot takes over.
	takeFromName = "take-from"
	// carriedName is in a home whose changes another has taken, until it is booted again.
	carriedName = "carried"
)

// HandOver has the next boot, if it is of deployment to, take the changes in the /etc of from.
func (d Dir) HandOver(from, to int) error {
	return record.WriteFile(filepath.Join(d.home(to), takeFromName), []byte(strconv.Itoa(from)), 0o644)
}

// TakeOver does for a deployment that boots what HandOver asked for, if anything.
// It returns what the node has changed in that case.
func (d Dir) TakeOver(id int, image string) ([]api.Change, error) {
	text, err := os.ReadFile(filepath.Join(d.home(id), takeFromName))
	if from, _ := strconv.Atoi(string(text)); err == nil && from != id && d.Has(from) {
		return d.merge(id, image, d.home(from))
	}
	return nil, onlyIO(err)
}

// Booted notes that a deployment's /etc is the one that changes from now on.
func (d Dir) Booted(id int) error {
	waiting, err := d.homesWith(takeFromName)
	stale := []string{filepath.Join(d.home(id), carriedName)}
	for _, other := range waiting {
		stale = append(stale, filepath.Join(d.home(other), takeFromName))
	}
	for _, name := range stale {
		if removeErr := os.Remove(name); removeErr == nil {
			err = errors.Join(err, record.Sync(filepath.Dir(name)))
		} else if !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}

// awaitsRollback reports whether the /etc that a deployment is to take over holds all of its own.
func (d Dir) awaitsRollback(id int) bool {
	_, takeErr := os.Lstat(filepath.Join(d.home(id), takeFromName))
	_, carriedErr := os.Lstat(filepath.Join(d.home(id), carriedName))
	return takeErr == nil && carriedErr == nil
}

// spentInRollback reports whether the /etc in a fresh home has had all that the deployment's own holds.
func (d Dir) spentInRollback(id int, fresh string) (bool, error) {
	if knows, err := d.EtcOf(id).KnowsWhatItPassedOn(); !knows {
		return err == nil, onlyIO(err) // an older release has merged it, and its mark has to do
	}
	return d.spent(id, fresh)
}

// exchange puts a new home in the place of an old one, whose /etc it keeps.
func (d Dir) exchange(fresh, home string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, home, unix.RENAME_EXCHANGE); err != nil {
		return &os.LinkError{Op: "exchange", Old: fresh, New: home, Err: err}
	}
	if err := d.move(filepath.Join(fresh, etcName), filepath.Join(home, beforeName)); err != nil {
		return err
	}
	return merge.RemoveAll(fresh)
}
