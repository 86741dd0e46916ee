package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// A reset builds a second state beside the node's, laid out as the partition is, and has the
// two change places. The directory of whichever is not in use is renamed as it goes on.
const (
	resetDir = "reset"
	// resetDraft is the fresh state while it is built.
	resetDraft = resetDir + "/draft"
	// resetTrial is one of the two, both whole. Its swap.json tells which.
	resetTrial = resetDir + "/trial"
	// resetDone is the old state, which is to be deleted.
	resetDone = resetDir + "/done"
	// resetFailed is a fresh state that was given up. It stays, for its journal.
	resetFailed = resetDir + "/failed"
)

func (d Dir) sub(name string) Dir { return Dir(filepath.Join(string(d), name)) }

func (d Dir) exists() (bool, error) {
	_, err := os.Lstat(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// UseFresh puts fresh state in use, and builds it from the tree at root unless an earlier call
// has. If it is cut short, it or UseOld leaves one state whole.
func (d Dir) UseFresh(info deployment.Info, root string, request state.Reset) error {
	built, err := d.sub(resetTrial).exists()
	if err == nil && !built {
		if err = d.buildFresh(info, root, request); err != nil {
			err = errors.Join(err, merge.RemoveAll(string(d.sub(resetDraft))))
		}
	}
	if err != nil {
		return err
	}
	return d.swap(true)
}

func (d Dir) buildFresh(info deployment.Info, root string, request state.Reset) error {
	fresh := d.sub(resetDraft)
	if err := merge.RemoveAll(string(fresh)); err != nil {
		return err
	}
	if err := fresh.Start(info.ID, filepath.Join(root, "etc"), func(string) error { return nil }); err != nil {
		return err
	}
	if err := d.reseed(fresh, info.ID, filepath.Join(root, "etc"), request.Reseed); err != nil {
		return err
	}
	shared, err := fresh.Shared(info, root, nil)
	if err != nil {
		return err
	}
	if _, err := shared.Merge(); err != nil {
		return err
	}
	var moved []string
	for _, name := range request.Keep {
		if slices.Contains(request.Reseed, name) {
			continue
		}
		if isDir, err := d.keepIn(fresh, info.ID, name); err != nil {
			return err
		} else if isDir {
			moved = append(moved, name)
		}
	}
	if err := d.planSwap(fresh, moved); err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	return d.move(string(fresh), string(d.sub(resetTrial)))
}

// keepIn copies a path that is kept. A shared directory may be too large for that, so it only
// gets a place in the fresh state, and is reported as one to move.
func (d Dir) keepIn(fresh Dir, id int, name string) (toMove bool, err error) {
	info, err := d.statKept(id, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // it has gone since the request
	} else if err != nil {
		return false, err
	}
	switch {
	case fileindex.Under(name, "/etc"):
		// What the node has deleted in there must not come back.
		if err := Dir(fresh.home(id)).in(name[1:], beneath.Dir.RemoveAll); err != nil && !isUnreachable(err) {
			return false, err
		}
		return false, merge.Transplant(fresh.home(id), d.home(id), name[1:])
	case info.IsDir():
		return true, merge.TransplantEmpty(fresh.State(""), d.State(""), name[1:])
	}
	return false, merge.Transplant(fresh.State(""), d.State(""), name[1:])
}

// UseOld goes back to the state from before a reset, unless that is given up or there was none.
func (d Dir) UseOld() error {
	if begun, err := d.sub(resetTrial).exists(); !begun {
		return err
	}
	if err := d.swap(false); err != nil {
		return err
	}
	if err := merge.RemoveAll(string(d.sub(resetFailed))); err != nil {
		return err
	}
	return d.move(string(d.sub(resetTrial)), string(d.sub(resetFailed)))
}

// KeepFresh gives the old state up, by one rename. First each of the other deployments gets an
// /etc like the one in use, so that a fallback is the same machine.
func (d Dir) KeepFresh(inUse int, others []int) error {
	if given, err := d.OldIsGivenUp(); given || err != nil {
		return err
	}
	old := d.sub(resetTrial)
	for _, id := range others {
		if old.Has(id) && !d.Has(id) {
			if _, err := d.merge(id, old.Base(id), d.home(inUse)); err != nil {
				return err
			}
		}
	}
	// The merges have marked this one as carried on, and it is not.
	if err := d.Booted(inUse); err != nil {
		return err
	}
	return d.move(string(old), string(d.sub(resetDone)))
}

// OldIsGivenUp reports whether KeepFresh has succeeded, and ClearReset is yet to.
func (d Dir) OldIsGivenUp() (bool, error) { return d.sub(resetDone).exists() }

// ClearReset deletes the state that a reset has given up, old or fresh.
func (d Dir) ClearReset() error {
	for _, name := range []string{resetDraft, resetFailed, resetDone} {
		if err := merge.RemoveAll(string(d.sub(name))); err != nil {
			return err
		}
	}
	return record.SyncFS(string(d))
}
