package flow

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LocalChanges lists where the node departs from its image, and what it holds back.
func (n *Node) LocalChanges(ctx context.Context) ([]api.Change, error) {
	return with(ctx, n, machine.Read, func(s *session) ([]api.Change, error) {
		l, err := openLocal(s)
		if err != nil {
			return nil, err
		}
		return l.changes()
	})
}

// Restore takes the image's version of what the node has changed at or below
// some absolute paths. With keepMine it holds the node's back no longer instead.
func (n *Node) Restore(ctx context.Context, paths []string, keepMine bool) (api.Result, error) {
	return with(ctx, n, machine.WriteOrder, func(s *session) (api.Result, error) {
		l, err := openLocal(s)
		if err != nil {
			return api.Result{}, err
		}
		before, err := l.changes()
		if err != nil {
			return api.Result{}, err
		}
		choice, actions, err := choose(before, paths, keepMine)
		if err != nil {
			return api.Result{}, err
		}
		if len(actions) == 0 {
			return api.Result{Outcome: api.Unchanged, Reason: "nothing-to-restore", Message: "there is nothing to settle there: see osupgrade diff --local"}, nil
		}
		if err := inOrder(func() error { return l.settle(choice) }, func() error { return l.count(s) }, s.saveRecords); err != nil {
			return api.Result{}, err
		}
		s.backUp()
		return api.Result{Outcome: api.Restored, Reason: "restored", Actions: actions, Message: fmt.Sprintf("still held back: %d", s.InUse().HeldBack)}, nil
	})
}

// choose says what settling the paths would do.
func choose(changes []api.Change, paths []string, keepMine bool) (choice merge.Choice, actions []string, err error) {
	var clean []string
	for _, p := range paths {
		if !path.IsAbs(p) {
			return choice, nil, fault.Usage.Errorf("usage", "%q is not an absolute path: name it as osupgrade diff --local does", p)
		}
		clean = append(clean, path.Clean(p))
	}
	for _, c := range changes {
		switch {
		case !slices.ContainsFunc(clean, func(p string) bool { return p == "/" || fileindex.Under(c.Path, p) }):
		case keepMine && c.HeldBack:
			actions = append(actions, "kept this node's "+c.String())
		// What the node added has no other version, and its accounts are for usermod.
		case !keepMine && (c.HeldBack || c.Kind != api.Added && c.Account == ""):
			actions = append(actions, "took the image's "+c.String())
		}
	}
	if keepMine {
		return merge.Choice{Mine: clean}, actions, nil
	}
	return merge.Choice{Image: clean}, actions, nil
}

// local is the node's own state, beside the image of the deployment in use.
type local struct {
	etc    merge.Etc
	shared *persist.Shared
}

func openLocal(s *session) (l local, err error) {
	d := s.InUse()
	if d.Old() {
		return l, errNoImage(d)
	}
	data, err := s.disk.Data()
	if err != nil {
		return l, err
	}
	root, err := s.store.Root(d.Place)
	if err != nil {
		return l, err
	}
	l.etc = data.EtcOf(d.Info.ID)
	l.shared, err = openShared(s, data, d.Info, root)
	return l, err
}

// openShared adds the origins that only the indexes of earlier deployments have.
func openShared(s *session, data persist.Dir, info deployment.Info, root string) (*persist.Shared, error) {
	// A broken configuration may be the very thing to restore.
	c, _, _ := s.config()
	shared, err := data.Shared(info, root, c.Follow)
	if err != nil {
		return nil, err
	}
	unrecorded, err := data.Unrecorded()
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

func (l local) changes() ([]api.Change, error) {
	etc, err := l.etc.Compare(l.etc.Image)
	if err != nil {
		return nil, err
	}
	shared, err := l.shared.Compare()
	return sortedChanges(etc, shared), err
}

func sortedChanges(etc, shared []api.Change) []api.Change {
	all := notNil(slices.Concat(etc, shared))
	slices.SortStableFunc(all, func(a, b api.Change) int { return strings.Compare(a.Path, b.Path) })
	return all
}

func (l local) settle(choice merge.Choice) error {
	if _, err := l.etc.Settle(choice); err != nil {
		return err
	}
	_, err := l.shared.Merge(choice)
	return err
}

// count notes what is held back in the records, where status finds it.
func (l local) count(s *session) error {
	changes, err := l.changes()
	if err == nil {
		s.InUse().NoteHeldBack(changes)
	}
	return err
}

// RecordOrigins keeps what deployments of the first release put in the shared directories.
func (n *Node) RecordOrigins(ctx context.Context) error {
	return do(ctx, n, machine.WriteVerdict, recordOrigins)
}

func recordOrigins(s *session) error {
	data, err := s.disk.Data()
	if err != nil {
		return nil // the origins are kept there
	}
	if unrecorded, err := data.Unrecorded(); len(unrecorded) == 0 {
		return err
	}
	// Recording looks at no image of its own.
	shared, err := openShared(s, data, s.InUse().Info, string(data))
	if err != nil {
		return err
	}
	return shared.Record()
}
