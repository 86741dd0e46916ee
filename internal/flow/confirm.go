package flow

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/machine/health"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
)

// ErrFellBack means that the booted trial was given up, and the node has to reboot.
var ErrFellBack = errors.New("the trial has failed, and the next boot is the old system")

// Confirm runs the health checks, with the extra ones last, and marks the
// booted trial good. With wait it retries them up to the trial's deadline, and
// then fails the trial. Without, it runs them once, and a failure changes nothing.
//
// Offline no check can run, and it takes the caller's word for the armed trial.
func (n *Node) Confirm(ctx context.Context, wait bool, extra ...health.Check) (Result, error) {
	trial, err := with(ctx, n, glance, (*hold).trial)
	if err != nil {
		return Result{}, err
	}
	if trial != nil && n.Disk == "" {
		// No lock is held meanwhile, so that a rollback can get in.
		if err := n.check(ctx, trial, wait, extra); err != nil {
			return Result{}, err
		}
	}
	r, err := patiently(ctx, n, note, (*hold).confirm)
	if err == nil && n.Disk == "" {
		endTrial()
	}
	if r.Outcome == Confirmed {
		n.afterwards(ctx, func(h *hold) error {
			c, err := h.config()
			if err == nil {
				h.tidy(ctx, c.Keep)
			}
			return err
		})
	}
	return r, err
}

// endTrial takes the watchdog away: a good deployment never reboots for its health.
func endTrial() {
	reload, err := live.EndTrial()
	if reload {
		err = syscall.Kill(1, syscall.SIGHUP) // systemd's daemon-reload
	}
	if err != nil {
		logrus.Warnf("the trial's watchdog stays on until the next boot: %v", err)
	}
}

// trial gives what there is to confirm, or nil if all is good already.
func (h *hold) trial() (*state.Deployment, error) {
	d := h.Current()
	if !h.online() {
		d = h.Deployments[0]
	}
	switch h.Phase(d) {
	case state.Good:
		return nil, nil
	case state.Trial:
		return d, nil
	case state.Staged:
		return nil, fault.Failed.Errorf("no-trial", "%s is staged, not on trial: arm it with osupgrade upgrade", describe(d))
	default:
		return nil, fault.Failed.Errorf("no-trial", "%s has failed (%s) and cannot be confirmed: osupgrade repair --boot %d gives it another chance",
			describe(d), d.Failure.Reason, d.Info.ID)
	}
}

func (h *hold) confirm() (Result, error) {
	d, err := h.trial()
	if err != nil {
		return Result{}, err
	}
	if d == nil {
		return result(Unchanged, "already-good", h.Current(), describe(h.Current())+" is good already"), nil
	}
	how := ""
	if !h.online() {
		how = "offline, with no health check"
		if err := damaged(d); err != nil {
			return Result{}, err
		}
		if err := h.ensureEtc(d, d.Info.Parent); err != nil {
			return Result{}, err
		}
	}
	h.Confirm(d, how)
	if err := h.saveOrder(); err != nil {
		return Result{}, err
	}
	if err := h.saveRecords(); err != nil {
		logrus.Warnf("the confirm holds, but is not in the history: %v", err)
	}
	h.provide()
	message := describe(d) + " is confirmed"
	if how != "" {
		message += " " + how
	}
	return result(Confirmed, "confirmed", d, message), nil
}

// ensureEtc does offline what the first boot would, since a good deployment
// outlives the parent that its /etc comes from.
func (h *hold) ensureEtc(d *state.Deployment, from int) error {
	if err := h.mountData(); err != nil || h.data.Has(d.Info.ID) {
		return err
	}
	root, err := h.store.Root(d.Place)
	if err != nil {
		return err
	}
	conflicts, err := h.data.Ensure(deployment.Info{ID: d.Info.ID, Parent: from}, filepath.Join(root, "etc"), filepath.Join(h.boot, RescueFile))
	d.NoteConflicts(conflicts)
	return err
}

// patiently is for the verdict on a trial, which a brief other run must not cost.
func patiently[T any](ctx context.Context, n *Node, a access, do func(*hold) (T, error)) (T, error) {
	for start := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		value, err := with(ctx, n, a, do)
		if !errors.Is(err, fault.Later) || n.Disk != "" || time.Since(start) > 20*time.Second {
			return value, err
		}
	}
}
