package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Pause stops new turns. Those that have begun go on.
func Pause(ctx context.Context, leases kube.Leases) (api.Result, error) {
	changed, err := leases.Pause(ctx)
	if err != nil || !changed {
		return api.Result{Outcome: api.Unchanged, Reason: string(reason.AlreadyPaused), Message: "the fleet is paused already"}, err
	}
	return api.Result{Outcome: api.Paused, Reason: string(reason.Paused), Message: "no node starts a turn until osupgrade fleet resume; those that have one finish it"}, nil
}

// Resume lifts the halts on the image with that version or digest. If which is "", it ends the pause, or lifts all
// halts if there is no pause. It never does both, because an image may have failed unnoticed during the pause.
func Resume(ctx context.Context, leases kube.Leases, which string) (api.Result, error) {
	board, err := leases.Read(ctx)
	if err != nil {
		return api.Result{}, err
	}
	if which == "" && !board.Paused.IsZero() {
		r := api.Result{Outcome: api.Resumed, Reason: string(reason.Resumed), Message: "the pause is over"}
		if len(board.Halts) > 0 {
			r.Message += fmt.Sprintf(", but the halts on %s stay: osupgrade fleet status says why, and another resume lifts them", versions(board.Halts))
		}
		return r, leases.Unpause(ctx)
	}
	halts := slices.DeleteFunc(slices.Clone(board.Halts), func(h kube.Halt) bool { return which != "" && which != h.Version && which != h.Digest })
	switch {
	case len(board.Halts) == 0:
		return api.Result{Outcome: api.Unchanged, Reason: string(reason.NoHalt), Message: "no image is halted"}, nil
	case len(halts) == 0:
		return api.Result{}, fault.Usage.Errorf(reason.NoSuchHalt, "%q is not halted: the halts are on %s", which, versions(board.Halts))
	}
	r := api.Result{Outcome: api.Resumed, Reason: string(reason.Resumed), Message: "the rollout goes on; a node keeps refusing an image that failed on it"}
	if !board.Paused.IsZero() {
		r.Message = "the fleet stays paused: osupgrade fleet resume, with no argument, ends that"
	}
	for _, h := range halts {
		if err := forgetFailure(ctx, leases, board, h); err != nil {
			return r, err
		}
		if err := leases.Lift(ctx, h); err != nil {
			return r, err
		}
		r.Actions = append(r.Actions, fmt.Sprintf("lifted the halt on %s, which failed on %s", h.Version, h.Node))
	}
	return r, nil
}

// forgetFailure updates the claims of the node that failed, so that they do not halt the image again. That node
// keeps its slot, because it may be out of service.
func forgetFailure(ctx context.Context, leases kube.Leases, board kube.Board, h kube.Halt) error {
	for _, slot := range board.Slots {
		if slot.Claim.Node != h.Node || !slot.Claim.Same(h.Image) {
			continue
		}
		slot.Claim.Stage = kube.Resumed
		// If the slot has changed meanwhile, it has been released, and needs no update.
		if _, err := leases.WriteSlot(ctx, &slot); err != nil {
			return err
		}
	}
	if canary := board.Canary(h.Image); canary.Passed == "" && (canary.Claim.Node == "" || canary.Claim.Node == h.Node) {
		return leases.Forget(ctx, canary)
	}
	return nil
}

func versions(halts []kube.Halt) string {
	var all []string
	for _, h := range halts {
		all = append(all, h.Version)
	}
	return strings.Join(all, ", ")
}
