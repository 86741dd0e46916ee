package flow

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/shareddir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LocalDiff lists where the node departs from its image, and what it holds back. Given
// absolute paths, it lists only what is at or below them, with both versions of each file.
func (n *Node) LocalDiff(ctx context.Context, paths []string) (api.LocalDiff, error) {
	paths, err := cleanPaths(paths)
	if err != nil {
		return api.LocalDiff{}, err
	}
	return with(ctx, n, machine.Read, func(s *session) (d api.LocalDiff, err error) {
		l, err := openLocal(s)
		switch {
		case err != nil:
		case paths == nil:
			d.Changes, err = l.shared.Local().Compare()
		default:
			if err = l.shared.Local().CheckPaths(paths); err == nil {
				d.Changes, d.Texts, err = l.shared.Local().Texts(paths)
			}
		}
		return d, err
	})
}

// local is the node's own state, beside the image of the deployment in use.
type local struct {
	data   persist.Dir
	shared *shareddir.Dirs
}

func openLocal(s *session) (l local, err error) {
	d, err := s.GetDeployment(s.InUse().Info.ID)
	if err != nil {
		return l, err
	}
	if l.data, err = s.openData(); err != nil {
		return l, err
	}
	root, err := s.store.Root(d.Place)
	if err != nil {
		return l, err
	}
	l.shared, err = openShared(s, l.data, d.Info, root)
	return l, err
}

// openShared adds the origins that only the indexes of earlier deployments have.
func openShared(s *session, data persist.Dir, info deployment.Info, root string) (*shareddir.Dirs, error) {
	// A broken configuration may be the very thing to restore.
	c, _, err := s.config()
	if fault.IsIO(err) {
		return nil, err
	}
	shared, err := shareddir.Open(data, info, root, c.Follow)
	if err != nil {
		return nil, err
	}
	unrecorded, err := shareddir.Unrecorded(data)
	for _, id := range unrecorded {
		// Where a tree is lost, its files count as the node's.
		if d := s.Find(id); d != nil && s.store != nil {
			if root, rootErr := s.store.Root(d.Place); rootErr == nil {
				warn("the files of "+d.String(), shared.Inherit(d.Info, root))
			}
		}
	}
	return shared, err
}

// record adds a restore or its undoing to the history, and brings the records and the rescue copy up to date.
func (l local) record(s *session, event state.EventKind, message string) error {
	s.Log(s.InUse().Info, state.Event{Event: event, Message: message})
	defer s.backUp()
	return errors.Join(l.count(s), s.saveRecords())
}

// count notes what is held back in the records, where status finds it.
func (l local) count(s *session) error {
	changes, err := l.shared.Local().Compare()
	if err == nil {
		s.InUse().NoteHeldBack(changes)
	}
	return err
}

// RecordOrigins records which files of the shared directories came from an image, where an older release has not.
func (n *Node) RecordOrigins(ctx context.Context) error {
	return do(ctx, n, machine.WriteVerdict, recordOrigins)
}

func recordOrigins(s *session) error {
	data, err := s.openData()
	if err != nil {
		return nil // the origins are kept there
	}
	if unrecorded, err := shareddir.Unrecorded(data); len(unrecorded) == 0 {
		return err
	}
	// Record reads no image, so any directory will do as the root.
	shared, err := openShared(s, data, s.InUse().Info, string(data))
	if err != nil {
		return err
	}
	return shared.Record()
}
