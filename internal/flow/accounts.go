package flow

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/state"
)

// giveNodeIDs gives the tree at root the node's numbers, and keeps the new ones for it.
func (p *pull) giveNodeIDs(ctx context.Context, root string) error {
	if p.inUse == 0 {
		return nil
	}
	if err := p.mapIDs(ctx, root); err != nil {
		return err
	}
	// A clash that staging leaves is none that staging again would mend.
	p.info.NodeIDs = p.data.CheckIDs(p.inUse, root) == nil
	return p.data.RememberIDs(p.inUse, p.rootInUse(), root)
}

func (p *pull) mapIDs(ctx context.Context, root string) error {
	mapping, err := p.data.MapIDs(p.inUse, p.rootInUse(), root)
	if err != nil || mapping.Empty() {
		return err
	}
	logrus.Debugf("these get the node's ids: %s", mapping)
	return mapping.Apply(ctx, root)
}

// rootInUse is "" if that deployment is damaged or gone.
func (p *pull) rootInUse() string { return p.rootOf(p.Find(p.inUse)) }

// checkIDs fails if an account that the node has made since the staging clashes with the deployment's.
func checkIDs(s *session, d *state.Deployment) error {
	data, err := s.disk.Data()
	if err != nil || !d.Info.NodeIDs {
		return err
	}
	root, err := s.store.Root(d.Place)
	if err != nil {
		return err
	}
	return data.CheckIDs(s.InUse().Info.ID, root)
}
