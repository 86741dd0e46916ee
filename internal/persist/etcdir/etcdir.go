// Package etcdir makes each deployment's /etc, carries the node's changes from one
// to the next, and removes those that are no longer needed.
package etcdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Dirs is the /etc directories of all deployments. In its methods, imageEtc is
// the /etc in the deployment's own tree.
type Dirs struct {
	data  persist.Dir
	aside aside.Store
}

// On returns the /etc directories on a data partition.
func On(data persist.Dir) Dirs { return Dirs{data: data, aside: aside.On(data)} }

// Start makes a deployment's /etc as a copy of the image's, and lets seed add to it.
func (d Dirs) Start(id int, imageEtc string, seed func(etc string) error) error {
	return d.create(id, imageEtc, func(draft persist.DeploymentDir) error {
		if err := merge.Copy(draft.Path(persist.LiveEtc), imageEtc); err != nil {
			return err
		}
		return seed(draft.Path(persist.LiveEtc))
	})
}

// Adopt makes an adopted machine's first /etc, from the image's and the old system's own changes, and lets seed add to it.
func (d Dirs) Adopt(id int, imageEtc string, old merge.OldEtc, seed func(etc string) error) error {
	return d.create(id, imageEtc, func(draft persist.DeploymentDir) (err error) {
		etc := persist.EtcIn(d.data, draft)
		if etc.Target, err = persist.TargetOf(d.data, id); err != nil {
			return err
		}
		if err := etc.Adopt(old); err != nil {
			return err
		}
		return seed(etc.Dir)
	})
}

// Ensure makes a deployment's /etc if it has none. It merges the node's changes to the parent's
// /etc with the image's, and returns those changes. If the parent has no /etc, it uses the rescue copy.
func (d Dirs) Ensure(id, parent int, imageEtc string, boot persist.Boot) ([]api.Change, error) {
	if d.data.HasEtc(id) {
		return nil, nil
	}
	// A deployment that was lost and has come back gets its own /etc again.
	if err := d.aside.PutBack(id); err == nil || fault.IsIO(err) {
		return nil, err
	}
	if d.data.HasEtc(parent) {
		return d.MergeFrom(d.data.Deployment(parent), id, imageEtc)
	}
	return nil, d.Start(id, imageEtc, func(etc string) error { return rescue.Of(d.data, boot).Restore(etc, imageEtc) })
}

// UseSetAside gives a deployment the changes in an /etc that was set aside, and sets
// the deployment's own /etc aside instead. It returns those changes.
func (d Dirs) UseSetAside(name string, id int, imageEtc string) ([]api.Change, error) {
	from, err := d.aside.FindEtc(name)
	if err != nil {
		return nil, err
	}
	changes, err := d.MergeFrom(from, id, imageEtc)
	if err != nil {
		return nil, err
	}
	return changes, d.aside.Drop(name)
}

// MergeFrom makes a deployment's /etc from the image's and the node's changes in
// another deployment's. It returns those changes.
func (d Dirs) MergeFrom(from persist.DeploymentDir, id int, imageEtc string) (changes []api.Change, err error) {
	if err := d.aside.FinishRestore(); err != nil {
		return nil, err
	}
	err = d.create(id, imageEtc, func(draft persist.DeploymentDir) (err error) {
		to := persist.EtcIn(d.data, draft)
		if to.Target, err = persist.TargetOf(d.data, id); err != nil {
			return err
		}
		if changes, err = persist.EtcIn(d.data, from).Carry(to); err != nil {
			return err
		}
		return accounts.On(d.data).RepairMerged(to.Dir, imageEtc, from.Path(persist.LiveEtc))
	})
	if err == nil {
		_ = os.WriteFile(from.Path(persist.CarriedMark), nil, 0o644) // without the mark, that /etc is only kept longer
	}
	return changes, err
}

// create is atomic: the directory gets its name only once all of it is on the disk. A directory
// that had the name is set aside, unless this is a rollback that has carried all of its changes.
func (d Dirs) create(id int, imageEtc string, makeEtc func(draft persist.DeploymentDir) error) (err error) {
	final := d.data.Deployment(id)
	draft := final + persist.Unfinished
	defer func() {
		if err != nil {
			err = fmt.Errorf("make /etc for deployment %d: %w", id, errors.Join(err, merge.RemoveAll(string(draft))))
		}
	}()
	if err := merge.RemoveAll(string(draft)); err != nil {
		return err
	}
	if err := os.MkdirAll(string(draft), 0o700); err != nil {
		return err
	}
	if err := merge.Copy(draft.Path(persist.ImageEtc), imageEtc); err != nil {
		return err
	}
	if err := makeEtc(draft); err != nil {
		return err
	}
	if err := d.data.Sync(); err != nil {
		return err
	}
	if replaces, err := d.rollbackReplaces(id, draft); err != nil {
		return err
	} else if replaces {
		return replaceKeepingEtc(final, draft)
	}
	if err := d.aside.Add(id); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return files.MoveDir(string(draft), string(final))
}
