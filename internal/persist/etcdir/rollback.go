package etcdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// HandOver prepares a rollback: if the next boot is of deployment to, it takes over
// the node's changes in the /etc of deployment from.
func (d Dirs) HandOver(from, to int) error {
	return record.WriteFile(d.data.Deployment(to).Path(persist.TakeFrom), []byte(strconv.Itoa(from)), 0o644)
}

// TakeOver does what HandOver has asked of the deployment that is booting, and returns
// the node's changes. If nothing was asked, it does nothing.
func (d Dirs) TakeOver(id int, imageEtc string) ([]api.Change, error) {
	text, err := os.ReadFile(d.data.Deployment(id).Path(persist.TakeFrom))
	if from, _ := strconv.Atoi(string(text)); err == nil && from != id && d.data.HasEtc(from) {
		return d.MergeFrom(d.data.Deployment(from), id, imageEtc)
	}
	return nil, fault.OnlyIO(err)
}

// Booted records that the node changes this deployment's /etc from now on. It cancels every HandOver.
func (d Dirs) Booted(id int) error {
	waiting, err := d.data.DeploymentsWith(persist.TakeFrom)
	stale := []string{d.data.Deployment(id).Path(persist.CarriedMark)}
	for _, other := range waiting {
		stale = append(stale, d.data.Deployment(other).Path(persist.TakeFrom))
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

// rollbackReplaces reports whether the deployment is the target of a rollback, and
// the /etc in draft has received every change that its own /etc holds.
func (d Dirs) rollbackReplaces(id int, draft persist.DeploymentDir) (bool, error) {
	for _, mark := range []persist.DeploymentFile{persist.TakeFrom, persist.CarriedMark} {
		if _, err := os.Lstat(d.data.Deployment(id).Path(mark)); err != nil {
			return false, nil
		}
	}
	// An older release did not record which changes it carried, so its mark has to be trusted.
	if recorded, err := persist.EtcOf(d.data, id).RecordsCarriedFiles(); !recorded {
		return err == nil, fault.OnlyIO(err)
	}
	return d.allCarriedTo(id, draft)
}

// replaceKeepingEtc puts draft in the place of dir, and keeps the old /etc inside it.
func replaceKeepingEtc(dir, draft persist.DeploymentDir) error {
	if err := unix.Renameat2(unix.AT_FDCWD, string(draft), unix.AT_FDCWD, string(dir), unix.RENAME_EXCHANGE); err != nil {
		return &os.LinkError{Op: "exchange", Old: string(draft), New: string(dir), Err: err}
	}
	if err := files.MoveDir(draft.Path(persist.LiveEtc), dir.Path(persist.EtcBeforeRollback)); err != nil {
		return err
	}
	return merge.RemoveAll(string(draft))
}
