package flow

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Started records that the node has booted, and unless changes is nil, what the
// merge held back. It returns the phase of the booted deployment.
func (n *Node) Started(ctx context.Context, changes []api.Change) (state.Phase, error) {
	return with(ctx, n, machine.WriteVerdict, func(s *session) (state.Phase, error) {
		if changes != nil {
			s.Current().NoteHeldBack(changes)
		}
		if s.PassedOver() {
			for _, id := range s.Order.Good {
				checkSystemBoots(ctx, s, s.Find(id), true)
			}
		}
		s.Started()
		skipEmptyStages(s)
		s.backUp()
		return s.Phase(s.Current()), s.save()
	})
}

// Tend records what has happened since the last write, mends the boot
// partition's files, finishes an update of the boot loader, and checks each deployment
// for decay. The faults in its answer are those that it found.
func (n *Node) Tend(ctx context.Context) (api.Status, error) {
	return with(ctx, n, machine.WriteOrder, func(s *session) (api.Status, error) {
		s.backUp()
		s.updateLoader()
		// Somebody may have resolved those conflicts by hand.
		if s.InUse().HeldBack > 0 {
			if l, err := openLocal(s); err == nil {
				warn("what is held back cannot be counted", l.count(s))
			}
		}
		return status(s), s.save()
	})
}

// FollowEtc refreshes the rescue copy unless /etc still has the fingerprint
// seen, and returns the one that it has now. It takes no lock.
func (n *Node) FollowEtc(ctx context.Context, seen uint64) (uint64, error) {
	err := do(ctx, n, machine.ReadRecords, func(s *session) error {
		data, degraded := s.openData()
		if degraded != nil || s.Phase(s.InUse()) != state.Good {
			return nil
		}
		now, err := rescue.Of(data, s.boot).Fingerprint(s.InUse().Info.ID)
		if err == nil && now != seen {
			err = rescue.Of(data, s.boot).Save(&s.State)
		}
		if err == nil {
			seen = now
		}
		return err
	})
	return seen, err
}
