package state

import (
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

func (b Block) covers(info deployment.Info) bool {
	if b.Reason == NoVerdict {
		return false
	}
	if b.Quarantine {
		return b.Info.SameImage(info)
	}
	return b.Info.SameImage(info) && slices.Equal(b.Info.KernelArgs, info.KernelArgs) && slices.Equal(b.Info.Persist, info.Persist)
}

// Blocked returns an error if the image has failed here.
func (s *State) Blocked(info deployment.Info, automatic bool) error {
	for _, b := range slices.Backward(s.Blocks) {
		if b.covers(info) && (b.Quarantine || automatic) {
			return fault.FailedBefore.Errorf(reason.FailedBefore,
				"%s failed on this node as deployment %d, on %s (%s): osupgrade history says more",
				info.Image, b.Info.ID, b.Time.Format(time.DateOnly), b.Reason)
		}
	}
	return nil
}

// Unblock forgets that the image failed or was refused.
func (s *State) Unblock(info deployment.Info) {
	s.Blocks = slices.DeleteFunc(s.Blocks, func(b Block) bool { return b.covers(info) })
	s.Refusals = slices.DeleteFunc(s.Refusals, func(r Refusal) bool { return r.Info.Digest == info.Digest })
}

// maxNoVerdicts is how many trials of an image may end with no verdict. If the
// API server is out of reach in one more, the image is taken to be the cause.
const maxNoVerdicts = 2

func (b Block) isNoVerdictOn(info deployment.Info) bool {
	return b.Reason == NoVerdict && b.Info.SameImage(info)
}

func (s *State) noVerdicts(info deployment.Info) (count int) {
	for _, b := range s.Blocks {
		if b.isNoVerdictOn(info) {
			count++
		}
	}
	return count
}

func (s *State) forgetNoVerdicts(info deployment.Info) {
	s.Blocks = slices.DeleteFunc(s.Blocks, func(b Block) bool { return b.isNoVerdictOn(info) })
}
