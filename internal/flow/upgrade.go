package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Trigger says who asks for an upgrade.
type Trigger int

const (
	// Explicit is a person who names an image. It pauses tracking.
	Explicit Trigger = iota
	// Tracked is a person who asks for the tracked image. It resumes tracking.
	Tracked
	// Agent follows the tracked image unless that is paused, and repeats nothing
	// that failed or was refused.
	Agent
	// Job pauses tracking, and repeats nothing that failed or was refused.
	Job
)

func (t Trigger) automatic() bool { return t == Agent || t == Job }

// Request describes an upgrade.
type Request struct {
	Trigger Trigger
	// Image is the tracked image if empty. Name, if set, is recorded in its
	// place: the tag that a pinned Image came from.
	Image, Name string

	StageOnly, DryRun             bool
	AllowDowngrade, AllowIDChange bool
	Retry, Reinstall              bool
	// Gentle keeps the disk responsive for others, at some cost in time.
	Gentle bool
}

// Upgrade stages an image and, unless told not to, arms it.
func (n *Node) Upgrade(ctx context.Context, request Request) (Result, error) {
	access := rebuild
	if request.DryRun {
		access = study
	}
	return with(ctx, n, access, func(h *hold) (_ Result, err error) {
		if err := h.ready(request.Trigger); err != nil {
			return Result{}, err
		}
		if err := h.resume(request); err != nil {
			return Result{}, err
		}
		p, err := h.resolve(ctx, request)
		if err != nil {
			return Result{}, err
		}
		defer func() { err = errors.Join(err, p.image.Close()) }()
		if request.DryRun {
			return p.preview(ctx)
		}
		return p.upgrade(ctx)
	})
}

// ready refuses to build on a system that is not known to be good.
func (h *hold) ready(trigger Trigger) error {
	switch current := h.Current(); h.Phase(current) {
	case state.Failed:
		return fault.Later.Errorf("reboot-first", "the running system, %s, has failed or was rolled back: reboot into %s first",
			describe(current), describe(h.Default()))
	case state.Trial:
		return fault.Later.Errorf("trial-running", "the running system, %s, is on trial: wait for it, or run osupgrade confirm or rollback", describe(current))
	}
	if trigger == Agent && h.Paused != nil {
		return fault.Later.Errorf("paused", "tracking is paused: run osupgrade upgrade with no image to resume it")
	}
	return nil
}

func (p *pull) upgrade(ctx context.Context) (Result, error) {
	current := p.Current()
	if p.upToDate() {
		return p.stay(ctx, current)
	}
	if err := p.admit(); err != nil {
		return Result{}, err
	}
	d := p.Pending()
	if d == nil || !d.Info.Same(p.info) || d.Info.Parent != current.Info.ID || p.Reinstall || d.Condition != state.Whole {
		var err error
		if d, err = p.stage(ctx); err != nil {
			return Result{}, p.noteRefusal(err)
		}
	}
	p.Unblock(p.info)
	p.pause()
	if err := p.saveRecords(); err != nil {
		return Result{}, err
	}
	p.tidy(ctx, p.config.Keep)

	r := result(Staged, "staged", d, describe(d)+" is staged: a reboot does not pick it until it is armed")
	if p.Phase(d) == state.Trial || !p.StageOnly {
		var err error
		if r, err = p.arm(ctx, d); err != nil {
			return Result{}, err
		}
	}
	r.Bytes = p.bytes
	return r, nil
}

// upToDate is false of a damaged system, which a fresh copy mends.
func (p *pull) upToDate() bool {
	current := p.Current()
	return current.Info.Same(p.info) && !p.Reinstall && current.Condition == state.Whole
}

// stay answers a request for what the node already runs. For that to be true
// after a reboot too, whatever else was next has to go.
func (p *pull) stay(ctx context.Context, current *state.Deployment) (Result, error) {
	r := result(Unchanged, "up-to-date", current, "the node already has "+describe(current))
	if next := cmp.Or(p.Pending(), p.Default()); next != current {
		r.Reason = "pending-cancelled"
		r.Message += fmt.Sprintf(", and will not boot %s", describe(next))
	}
	for pending := p.Pending(); pending != nil; pending = p.Pending() {
		p.Log(pending.Info, state.Event{Event: "cancelled"})
		if err := p.remove(ctx, pending); err != nil {
			return Result{}, err
		}
	}
	p.Prefer(current.Info.ID)
	p.pause()
	return r, p.save()
}

// resume comes before the image is known. After a rollback the tracked tag is
// still the bad image, and the agent has to be there for its successor.
func (h *hold) resume(r Request) error {
	// A reinstall names no image, and does not ask for the tracked one either.
	if h.Paused == nil || r.Trigger != Tracked || r.Reinstall || r.DryRun {
		return nil
	}
	h.Paused = nil
	logrus.Info("tracking is resumed")
	return h.saveRecords()
}

func (p *pull) pause() {
	if p.Trigger == Explicit || p.Trigger == Job {
		p.Pause("explicit-image")
	}
}

// Arm makes the staged deployment id the trial, or finds that it is so already.
func (n *Node) Arm(ctx context.Context, id int, trigger Trigger) (Result, error) {
	return with(ctx, n, steer, func(h *hold) (Result, error) {
		if err := h.ready(trigger); err != nil {
			return Result{}, err
		}
		d := h.Pending()
		if d == nil || d.Info.ID != id || d.Info.Parent != h.Current().Info.ID {
			return Result{}, fault.Failed.Errorf("not-staged", "deployment %d is not staged on top of the current system: run osupgrade upgrade again", id)
		}
		if err := h.Blocked(d.Info, trigger.automatic()); err != nil {
			return Result{}, err
		}
		return h.arm(ctx, d)
	})
}

// Disarm turns an armed deployment that has not booted back into a staged one.
func (n *Node) Disarm(ctx context.Context) error {
	_, err := with(ctx, n, steer, func(h *hold) (struct{}, error) {
		if d := h.Pending(); d != nil && h.Phase(d) == state.Trial {
			h.Disarm()
			h.Log(d.Info, state.Event{Event: "disarmed"})
		}
		if err := h.saveOrder(); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, h.saveRecords()
	})
	return err
}

func (h *hold) arm(ctx context.Context, d *state.Deployment) (Result, error) {
	message := fmt.Sprintf("%s is armed: the next reboot tries it, and falls back to %s if it fails", describe(d), describe(h.Default()))
	if h.Phase(d) == state.Trial && d.Condition == state.Whole {
		return result(Armed, "already-armed", d, message), nil
	}
	if err := h.bootable(ctx, d); err != nil {
		return Result{}, fmt.Errorf("%w: run osupgrade upgrade again", err)
	}
	// Without room for its /etc the trial would cost a reboot and fail.
	if err := h.mountData(); err != nil {
		return Result{}, err
	}
	if err := h.data.Room(); err != nil {
		return Result{}, fault.Failed.Errorf("data-full", "%s is staged and not armed: %w", describe(d), err)
	}
	h.provide()
	working, err := h.working(ctx)
	if err != nil {
		return Result{}, err
	}
	h.Now = now()
	h.Arm(d, working)
	if err := h.saveRecords(); err != nil {
		return Result{}, err
	}
	return result(Armed, "armed", d, message), h.saveOrder()
}
