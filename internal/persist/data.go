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
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/etcmerge"
)

// Dir is the path where the data partition is mounted.
type Dir string

const (
	homes, etcName, baseName = "deployments", "etc", "etc.image"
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

// Populated exists once the deployment has added its paths to the shared directories.
func (d Dir) Populated(id int) string { return filepath.Join(d.home(id), "populated") }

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
		if err := etcmerge.Copy(etc, image); err != nil {
			return err
		}
		return seed(etc)
	})
}

// Ensure makes a deployment's /etc if it has none: from the image's and the
// node's changes to the parent's, or failing that the rescue copy. It returns
// what both the node and the image changed.
func (d Dir) Ensure(id, parent int, image string, boot Boot) (conflicts []string, err error) {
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
	return nil, d.Start(id, image, func(etc string) error { return d.rescue(etc, boot.rescueFile()) })
}

// merge makes a deployment's /etc from its image's and the changes in another home.
func (d Dir) merge(id int, image, home string) (conflicts []string, err error) {
	err = d.create(id, image, func(etc string) (err error) {
		conflicts, err = etcmerge.Merge(etc, filepath.Join(home, baseName), filepath.Join(home, etcName), image)
		return err
	})
	return conflicts, err
}

// create is atomic: the directory gets its name once all of it is on the disk.
// What had that name is set aside.
func (d Dir) create(id int, image string, fill func(etc string) error) (err error) {
	temp := d.home(id) + unfinished
	defer func() {
		if err != nil {
			err = fmt.Errorf("make /etc for deployment %d: %w", id, errors.Join(err, os.RemoveAll(temp)))
		}
	}()
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	if err := os.MkdirAll(temp, 0o700); err != nil {
		return err
	}
	if err := etcmerge.Copy(filepath.Join(temp, baseName), image); err != nil {
		return err
	}
	if err := fill(filepath.Join(temp, etcName)); err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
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
