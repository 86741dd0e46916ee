package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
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

	StageOnly, DryRun bool
	AllowDowngrade    bool
	Retry, Reinstall  bool
	// Gentle keeps the disk responsive for others, at some cost in time.
	Gentle bool

	// onlyLooks is set by the commands that install nothing, and may lack root.
	onlyLooks bool
	// adoptOptions is set if the request comes from adopt.
	adoptOptions *adopted.Options
}

// Upgrade stages an image and, unless told not to, arms it.
func (n *Node) Upgrade(ctx context.Context, request Request) (api.Result, error) {
	access, run := machine.WriteStore, upgrade
	if request.DryRun {
		access, run = machine.Read, preview
	}
	return with(ctx, n, access, func(s *session) (_ api.Result, err error) {
		if err := s.CanUpgrade(request.Trigger == Agent); err != nil {
			return api.Result{}, err
		}
		if err := resumeTracking(s, request); err != nil {
			return api.Result{}, err
		}
		c, err := resolve(ctx, s, request)
		if err != nil {
			return api.Result{}, err
		}
		defer func() { err = errors.Join(err, c.image.Close()) }()
		p, err := newPull(s, c, request)
		if err != nil {
			return api.Result{}, err
		}
		// The agent logs these when it reads the configuration.
		if request.Trigger != Agent {
			c.settings.LogWarnings()
		}
		return run(ctx, p)
	})
}

func upgrade(ctx context.Context, p *pull) (r api.Result, err error) {
	s, c, request := p.session, p.candidate, p.request
	if s.Runs(c.info) && !request.Reinstall {
		return stay(ctx, s, request.Trigger)
	}
	if err := checkRecords(s, c.info, request); err != nil {
		return r, err
	}
	var staged written
	staged.deployment, err = alreadyStaged(s, c.info, request.Reinstall)
	if err != nil {
		return r, err
	}
	if staged.deployment == nil {
		if staged, err = p.stage(ctx); err != nil {
			return r, noteRefusal(s, c.info, p.current.data, err)
		}
	}
	d := staged.deployment
	s.Unblock(c.info)
	pauseTracking(s, request.Trigger)
	if err := s.saveRecords(); err != nil {
		return r, err
	}
	pruneQuietly(ctx, s, c.settings.Keep)

	r = result(api.Staged, reason.Staged, d, d.String()+" is staged: a reboot does not pick it until it is armed")
	if s.Phase(d) == state.Trial || !request.StageOnly {
		r, err = arm(ctx, s, d)
	}
	r.Bytes = staged.bytes
	return r, err
}

// stay answers a request for the image that the node already runs. It cancels any
// other deployment that would boot next.
func stay(ctx context.Context, s *session, trigger Trigger) (api.Result, error) {
	current := s.Current()
	r := upToDate(current)
	if next := cmp.Or(s.Pending(), s.Default()); next != current {
		r.Reason, r.Message = string(reason.PendingCancelled), fmt.Sprintf("%s, and will not boot %s", r.Message, next)
	}
	for pending := s.Pending(); pending != nil; pending = s.Pending() {
		s.Log(pending.Info, state.Event{Event: state.EventCancelled})
		if err := remove(ctx, s, pending); err != nil {
			return api.Result{}, err
		}
	}
	s.Prefer(current.Info.ID)
	pauseTracking(s, trigger)
	return r, s.save()
}

func upToDate(current *state.Deployment) api.Result {
	return result(api.Unchanged, reason.UpToDate, current, "the node already has "+current.String())
}

// resumeTracking comes before the image is known. After a rollback the tracked
// tag is still the bad image, and the agent has to be there for its successor.
func resumeTracking(s *session, r Request) error {
	// A reinstall names no image, and does not ask for the tracked one either.
	if s.Paused == nil || r.Trigger != Tracked || r.Reinstall || r.DryRun {
		return nil
	}
	s.Paused = nil
	logrus.Info("tracking is resumed")
	return s.saveRecords()
}

func pauseTracking(s *session, trigger Trigger) {
	if trigger == Explicit || trigger == Job {
		s.Pause(api.PausedByImage)
	}
}
