// Package data lays out the data partition: one /etc for each deployment, and
// the directories that all of them share.
package data

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/etcmerge"
	"github.com/osupgrade/osupgrade/internal/record"
)

// Dir is the path where the data partition is mounted.
type Dir string

func (d Dir) home(id int) string {
	return filepath.Join(string(d), "deployments", strconv.Itoa(id))
}

// Etc is the deployment's live /etc.
func (d Dir) Etc(id int) string { return filepath.Join(d.home(id), "etc") }

// Base is /etc as the deployment's image has it. With this copy, a merge does
// not need the parent's slot, which may be the thing that is damaged.
func (d Dir) Base(id int) string { return filepath.Join(d.home(id), "etc.image") }

// Populated exists once the deployment has added its paths to the shared directories.
func (d Dir) Populated(id int) string { return filepath.Join(d.home(id), "populated") }

// State is where a shared directory, such as /var, is kept.
func (d Dir) State(name string) string { return filepath.Join(string(d), "state", name) }

// Spool holds downloads until they are committed.
func (d Dir) Spool() string { return filepath.Join(string(d), "spool") }

// Has reports whether the deployment has its /etc.
func (d Dir) Has(id int) bool {
	info, err := os.Stat(d.Etc(id))
	return err == nil && info.IsDir()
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
func (d Dir) Ensure(info deployment.Info, image, rescueFile string) (conflicts []string, err error) {
	switch {
	case d.Has(info.ID):
		return nil, nil
	case d.Has(info.Parent):
		err = d.create(info.ID, image, func(etc string) error {
			conflicts, err = etcmerge.Merge(etc, d.Base(info.Parent), d.Etc(info.Parent), image)
			return err
		})
		return conflicts, err
	}
	return nil, d.Start(info.ID, image, func(etc string) error {
		// The image's own /etc still boots, which is better than not booting.
		if err := d.rescue(etc, rescueFile); err != nil {
			logrus.Warnf("the node's changes to /etc could not all be restored: %v", err)
		}
		return nil
	})
}

// create is atomic: the directory gets its name once all of it is on the disk.
func (d Dir) create(id int, image string, fill func(etc string) error) (err error) {
	final := d.home(id)
	temp := final + ".new"
	defer func() {
		if err != nil {
			err = fmt.Errorf("make /etc for deployment %d: %w", id, errors.Join(err, os.RemoveAll(temp)))
		}
	}()
	if err := errors.Join(os.RemoveAll(temp), os.RemoveAll(final), os.MkdirAll(temp, 0o700)); err != nil {
		return err
	}
	if err := etcmerge.Copy(filepath.Join(temp, "etc.image"), image); err != nil {
		return err
	}
	if err := fill(filepath.Join(temp, "etc")); err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	if err := os.Rename(temp, final); err != nil {
		return err
	}
	return d.Sync()
}

// Sync flushes the partition.
func (d Dir) Sync() error { return record.SyncFS(string(d)) }

// LastID is the highest deployment that has left something here.
func (d Dir) LastID() int {
	entries, _ := os.ReadDir(filepath.Join(string(d), "deployments"))
	last := 0
	for _, e := range entries {
		id, _ := strconv.Atoi(e.Name())
		last = max(last, id)
	}
	return last
}

// Prune removes the /etc of every deployment that is not among those kept.
func (d Dir) Prune(kept []int) error {
	dir := filepath.Join(string(d), "deployments")
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		if id, _ := strconv.Atoi(e.Name()); !slices.Contains(kept, id) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
		}
	}
	return err
}
