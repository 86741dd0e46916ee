package flow

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// mergeWithoutBoot makes a trial's /etc as its first boot would. Like that boot, it refuses
// a clash of ids, since the image's files would belong to the node's new account.
func mergeWithoutBoot(s *session, d *state.Deployment) error {
	data, err := s.openData()
	if err != nil || data.HasEtc(d.Info.ID) {
		return err
	}
	if err := checkIDs(s, d); errors.Is(err, accounts.ErrIDsClash) {
		return fault.Failed.Errorf(reason.NotStaged, "%s is not confirmed: %w, with %s", d, err, s.UpgradeCommand(d))
	} else if err != nil {
		return err
	}
	return ensureEtc(s, d, d.Info.Parent)
}

// ensureEtc does what a deployment's first boot would: it makes its /etc from
// that of the deployment from.
func ensureEtc(s *session, d *state.Deployment, from int) error {
	data, err := s.openData()
	if err != nil || data.HasEtc(d.Info.ID) {
		return err
	}
	root, err := s.store.Root(d.Place)
	if err != nil {
		return err
	}
	changes, err := etcdir.On(data).Ensure(d.Info.ID, from, filepath.Join(root, "etc"), s.boot)
	if err != nil {
		return err
	}
	// Only that boot merges the shared directories, but what it will hold back there can be counted now.
	var inShared []api.Change
	shared, err := openShared(s, data, d.Info, root)
	if err == nil {
		inShared, err = shared.Compare()
	}
	warn("what the shared directories will hold back is not counted", err)
	d.NoteHeldBack(slices.Concat(changes, inShared))
	return nil
}
