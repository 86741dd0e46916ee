package flow

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/state"
)

// checkAccounts fails if an account file of the node is too large to be merged.
func (p *pull) checkAccounts() error {
	if p.data == "" || p.inUse == 0 {
		return nil
	}
	return accounts.On(p.data).CheckSize(p.inUse)
}

// giveNodeIDs gives the tree at root the node's numbers, and keeps the new ones for it.
func (p *pull) giveNodeIDs(ctx context.Context, root string) error {
	if p.inUse == 0 {
		return nil
	}
	if err := p.mapIDs(ctx, root); err != nil {
		return err
	}
	// Staging again cannot fix a clash that is left now, so no later step checks for one.
	byRenaming, err := accounts.On(p.data).MatchIDs(p.inUse, root)
	if err != nil && !errors.Is(err, accounts.ErrIDsClash) {
		return err
	}
	p.info.NodeIDs, p.info.RenamedIDs = err == nil && !byRenaming, byRenaming
	return accounts.On(p.data).RememberIDs(p.inUse, append(p.treeInUse(), root)...)
}

func (p *pull) mapIDs(ctx context.Context, root string) error {
	mapping, err := accounts.On(p.data).MapIDs(p.inUse, root, p.treeInUse()...)
	if err != nil || mapping.Empty() {
		return err
	}
	logrus.Debugf("these get the node's ids: %s", mapping)
	return mapping.Apply(ctx, root)
}

// treeInUse is empty if that deployment is damaged or gone.
func (p *pull) treeInUse() []string {
	if root := p.rootOf(p.Find(p.inUse)); root != "" {
		return []string{root}
	}
	return nil
}

// checkIDs fails if an account that the node has made since the staging clashes with the deployment's.
func checkIDs(s *session, d *state.Deployment) error {
	data, err := s.disk.Data()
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

// reusable gives the deployment that has the image staged already, or nil if the image has to be written.
func (p *pull) reusable() (*state.Deployment, error) {
	d := p.StagedAs(p.info)
	if d == nil || p.Reinstall || p.boot.Damage().Suspects(d) {
		return nil, nil
	}
	err := checkIDs(p.session, d)
	if errors.Is(err, accounts.ErrIDsClash) {
		return nil, nil
	}
	return d, err
}

// mergeWithoutBoot makes a trial's /etc as its first boot would. Like that, it refuses
// a clash of ids, since the image's files would belong to the node's new account.
func mergeWithoutBoot(s *session, d *state.Deployment) error {
	data, err := s.disk.Data()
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
