package flow

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// OverlayUsr makes /usr and the package database writable until the next boot. It works beside another run.
func (n *Node) OverlayUsr(ctx context.Context) (api.Result, error) {
	return with(ctx, n, machine.ReadRecords, func(s *session) (api.Result, error) {
		switch d := s.Current(); {
		case s.Deployment(d.Info.ID) == nil:
			return api.Result{}, fault.Usage.Errorf(reason.NotANode, "%s has a /usr of its own, and needs no overlay", d)
		case n.Offline():
			return api.Result{}, fault.Usage.Errorf(reason.Usage, "%s is not running, and an overlay lasts only until the next boot", n.Machine)
		case s.Phase(d) == state.Trial:
			return api.Result{}, fault.Later.Errorf(reason.TrialRunning,
				"%s is on trial, and must not pass its checks by files that the next boot loses: wait for its verdict; osupgrade confirm says which check holds it up", d)
		}
		if changed, err := n.Host.Files.OverlayUsr(ctx); err != nil {
			return api.Result{}, err
		} else if !changed {
			return result(api.Unchanged, reason.AlreadyOverlaid, s.Current(), "/usr is writable already, until the next boot"), nil
		}
		return result(api.Overlaid, reason.Overlaid, s.Current(), "/usr and the package database are writable, in memory, until the next boot; changes to /etc and /var stay"), nil
	})
}
