// Package reset returns /etc and the shared directories to the image's. It builds a fresh state
// beside the node's own and swaps the two, so that it can swap them back if the node is unhealthy.
package reset

import (
	"errors"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// States is the node's old state and the fresh one.
type States struct {
	// inUse is the top of the data partition, and other the state that is not in use during the trial.
	inUse, other persist.Dir
}

// On returns the states on a data partition.
func On(data persist.Dir) States {
	return States{inUse: data, other: persist.Dir(data.Path(persist.ResetTrial))}
}

// UseFresh puts the fresh state in use. It builds it from the tree at root, unless an earlier call
// has done so. If it is interrupted, another call of it or of UseOld leaves one complete state.
func (s States) UseFresh(info deployment.Info, root string, request state.Reset) error {
	built, err := files.Exists(string(s.other))
	if err != nil {
		return err
	}
	if !built {
		draft := persist.Dir(s.inUse.Path(persist.ResetDraft))
		if err = build(draft, s.inUse, info, root, request); err == nil {
			err = files.MoveDir(string(draft), string(s.other))
		}
		if err != nil {
			return errors.Join(err, merge.RemoveAll(string(draft)))
		}
	}
	return s.swap(toFresh)
}

// UseOld goes back to the state from before a reset. It does nothing if no reset is on trial.
func (s States) UseOld() error {
	if begun, err := files.Exists(string(s.other)); !begun {
		return err
	}
	if err := s.swap(toOld); err != nil {
		return err
	}
	failed := s.inUse.Path(persist.ResetFailed)
	if err := merge.RemoveAll(failed); err != nil {
		return err
	}
	return files.MoveDir(string(s.other), failed)
}

// KeepFresh gives up the old state, by one rename. First it gives each of the other deployments
// an /etc with the changes of the booted one, so that the node keeps its identity after a fallback.
func (s States) KeepFresh(booted int, others []int) error {
	if done, err := s.OldIsGivenUp(); done || err != nil {
		return err
	}
	etcs := etcdir.On(s.inUse)
	for _, id := range others {
		if s.other.HasEtc(id) && !s.inUse.HasEtc(id) {
			if _, err := etcs.MergeFrom(s.inUse.Deployment(booted), id, s.other.Deployment(id).Path(persist.ImageEtc)); err != nil {
				return err
			}
		}
	}
	// The merges have marked the booted /etc as carried on, but it is still in use.
	if err := etcs.Booted(booted); err != nil {
		return err
	}
	return files.MoveDir(string(s.other), s.inUse.Path(persist.ResetDone))
}

// OldIsGivenUp reports whether KeepFresh has succeeded, and Clear has not run since.
func (s States) OldIsGivenUp() (bool, error) { return files.Exists(s.inUse.Path(persist.ResetDone)) }

// SetFailedAside keeps what the node wrote to a fresh state whose reset then failed.
func (s States) SetFailedAside() error {
	failed := s.inUse.Path(persist.ResetFailed)
	if found, err := files.Exists(failed); !found {
		return err
	}
	name, err := persist.AsidesOf(s.inUse).FreeName(api.AsideReset)
	if err != nil {
		return err
	}
	return files.MoveDir(failed, s.inUse.Path(persist.SetAside, name))
}

// Clear deletes the state, old or fresh, that a reset has given up.
func (s States) Clear() error {
	for _, entry := range []persist.Entry{persist.ResetDraft, persist.ResetFailed, persist.ResetDone} {
		if err := merge.RemoveAll(s.inUse.Path(entry)); err != nil {
			return err
		}
	}
	return s.inUse.Sync()
}
