// Package persist keeps what outlives an upgrade. The data partition has one /etc
// for each deployment, and the directories that all of them share. The boot
// partition has the records, and a rescue copy of /etc.
package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Dir is the path where the data partition is mounted.
type Dir string

const (
	homes, etcName, baseName, originsName = "deployments", "etc", "etc.image", "origins"
	// beforeName is the /etc that a deployment had until a rollback carried a later one back.
	beforeName = "etc.before"
	// unfinished ends the name of a home that is being made.
	unfinished = ".new"
)

// home holds all that belongs to one deployment.
func (d Dir) home(id int) string { return filepath.Join(string(d), homes, strconv.Itoa(id)) }

// Etc is the deployment's live /etc.
func (d Dir) Etc(id int) string { return filepath.Join(d.home(id), etcName) }

// Base is /etc as the deployment's image has it. With this copy, a merge does
// not need the parent's slot, which may be the thing that is damaged.
func (d Dir) Base(id int) string { return filepath.Join(d.home(id), baseName) }

// EtcOf is the deployment's /etc, for a merge.
func (d Dir) EtcOf(id int) merge.Etc {
	etc := d.etcIn(d.home(id))
	etc.ID = id
	return etc
}

func (d Dir) etcIn(home string) merge.Etc {
	return merge.Etc{
		Dir: filepath.Join(home, etcName), Image: filepath.Join(home, baseName), Records: filepath.Join(home, originsName),
		Shared: d.State(""), Asides: d.asides(),
		Seeded: func() ([]string, error) {
			if paths, recorded, err := d.Seeded(); recorded {
				return paths, err
			}
			return nil, nil
		},
	}
}

// target describes a merge for a deployment.
func (d Dir) target(id int, version string) (merge.Target, error) {
	others, err := d.homesWith(etcName)
	return merge.Target{ID: id, Version: version, Others: slices.DeleteFunc(others, func(other int) bool { return other == id })}, err
}

// homesWith lists, in order, the deployments whose home has that file.
func (d Dir) homesWith(file string) (list []int, err error) {
	names, err := d.names(homes)
	for _, name := range names {
		if id, notNumber := strconv.Atoi(name); notNumber == nil {
			_, statErr := os.Lstat(filepath.Join(d.home(id), file))
			if err = errors.Join(err, onlyIO(statErr)); statErr == nil {
				list = append(list, id)
			}
		}
	}
	slices.Sort(list)
	return list, err
}

// State is where a shared directory, such as /var, is kept.
func (d Dir) State(name string) string { return filepath.Join(string(d), "state", name) }

// Spool holds downloads until they are committed.
func (d Dir) Spool() string { return filepath.Join(string(d), "spool") }

// Has is false only if the deployment is known to have no /etc. One that cannot
// be read counts as there, so that the next step fails on it.
func (d Dir) Has(id int) bool {
	_, err := os.Lstat(d.Etc(id))
	return !errors.Is(err, fs.ErrNotExist)
}

// Start makes a deployment's /etc from the image's, and lets seed add to it.
func (d Dir) Start(id int, image string, seed func(etc string) error) error {
	return d.create(id, image, func(etc string) error {
		if err := merge.Copy(etc, image); err != nil {
			return err
		}
		return seed(etc)
	})
}

// Ensure makes a deployment's /etc if it has none: from the image's and the
// node's changes to the parent's, or failing that the rescue copy. It returns
// those changes.
func (d Dir) Ensure(id, parent int, image string, boot Boot) (changes []api.Change, err error) {
	if d.Has(id) {
		return nil, nil
	}
	// A deployment that was lost and is back gets its own again.
	if err := d.move(d.aside(strconv.Itoa(id)), d.home(id)); err == nil || fault.IsIO(err) {
		return nil, err
	}
	if d.Has(parent) {
		return d.merge(id, image, d.home(parent))
	}
	return nil, d.Start(id, image, func(etc string) error { return d.rescue(etc, image, boot.rescueFile()) })
}

// merge makes a deployment's /etc from its image's and the changes in another home.
func (d Dir) merge(id int, image, home string) (changes []api.Change, err error) {
	if err := d.FinishRestore(); err != nil {
		return nil, err
	}
	err = d.create(id, image, func(etc string) (err error) {
		to := d.etcIn(filepath.Dir(etc))
		if to.Target, err = d.target(id, ""); err != nil {
			return err
		}
		if changes, err = d.etcIn(home).Carry(to); err != nil {
			return err
		}
		return d.mendAccounts(etc, image, filepath.Join(home, etcName))
	})
	if err == nil {
		_ = os.WriteFile(filepath.Join(home, carriedName), nil, 0o644) // without it, that /etc is only kept longer
	}
	return changes, err
}

// create is atomic: the directory gets its name once all of it is on the disk.
// What had that name is set aside, unless its changes were carried on.
func (d Dir) create(id int, image string, fill func(etc string) error) (err error) {
	temp := d.home(id) + unfinished
	defer func() {
		if err != nil {
			err = fmt.Errorf("make /etc for deployment %d: %w", id, errors.Join(err, merge.RemoveAll(temp)))
		}
	}()
	if err := merge.RemoveAll(temp); err != nil {
		return err
	}
	if err := os.MkdirAll(temp, 0o700); err != nil {
		return err
	}
	if err := merge.Copy(filepath.Join(temp, baseName), image); err != nil {
		return err
	}
	if err := fill(filepath.Join(temp, etcName)); err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	if d.awaitsRollback(id) {
		if spent, err := d.spentInRollback(id, temp); err != nil {
			return err
		} else if spent {
			return d.exchange(temp, d.home(id))
		}
	}
	if err := d.setAside(id); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.move(temp, d.home(id))
}

// move renames a directory, durably, and replaces nothing.
func (d Dir) move(from, to string) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return d.Sync()
}

// Sync flushes the partition.
func (d Dir) Sync() error { return record.SyncFS(string(d)) }
