package flow

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/state"
)

// accountsFit fails if one of the node's account files is too large to be merged with any image's.
func accountsFit(current nodeState) treeCheck {
	return func(imageTree) error { return accounts.On(current.data).CheckSize(current.inUse) }
}

// giveNodeIDs gives a tree the node's user and group ids, and reserves the ids of
// the accounts that are new. It notes the outcome in info.
func giveNodeIDs(s *session, info *deployment.Info, current nodeState) preparation {
	return func(ctx context.Context, root string) error {
		if err := mapIDs(ctx, s, current, root); err != nil {
			return err
		}
		// Staging again cannot fix a clash that is left now, so no later step checks for one.
		node := accounts.On(current.data)
		byRenaming, err := node.MatchIDs(current.inUse, root)
		if err != nil && !errors.Is(err, accounts.ErrIDsClash) {
			return err
		}
		info.NodeIDs, info.RenamedIDs = err == nil && !byRenaming, byRenaming
		return node.RememberIDs(current.inUse, append(readableTree(s, current.inUse), root)...)
	}
}

// mapIDs changes the ids in the tree at root to the node's. It writes nothing to the node.
func mapIDs(ctx context.Context, s *session, current nodeState, root string) error {
	mapping, err := accounts.On(current.data).MapIDs(current.inUse, root, readableTree(s, current.inUse)...)
	if err != nil || mapping.Empty() {
		return err
	}
	logrus.Debugf("these get the node's ids: %s", mapping)
	return mapping.Apply(ctx, root)
}

// readableTree lists the root of a deployment, or nothing if that is damaged or gone.
func readableTree(s *session, id int) []string {
	if root := s.rootOf(s.Find(id)); root != "" {
		return []string{root}
	}
	return nil
}

// checkIDs fails if an account that the node has made since the staging clashes with the deployment's.
func checkIDs(s *session, d *state.Deployment) error {
	data, err := s.openData()
	if err != nil {
		return err
	}
	if !d.Info.HasNodeIDs() {
		return accounts.On(data).CheckSize(s.InUse().Info.ID)
	}
	root, err := s.store.Root(d.Place)
	if err != nil {
		return err
	}
	return accounts.On(data).CheckIDs(s.InUse().Info.ID, root)
}

// alreadyStaged returns the deployment that holds the image and can still be armed, or nil if the image has to be written.
func alreadyStaged(s *session, info deployment.Info, reinstall bool) (*state.Deployment, error) {
	d := s.StagedAs(info)
	if d == nil || reinstall || s.boot.Damage().Suspects(d) {
		return nil, nil
	}
	err := checkIDs(s, d)
	if errors.Is(err, accounts.ErrIDsClash) {
		return nil, nil
	}
	return d, err
}
