package agent

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Release is what a tag or a channel points at.
type Release struct {
	Image string
	// Resolved is the digest that Image's tag gives.
	Resolved string
	// Pinned is a reference to exactly that image, even if the tag moves.
	Pinned string
}

// tracking is what the agent remembers between polls.
type tracking struct {
	due, checked time.Time
	// findErr is the error of the last poll.
	findErr    error
	findFailed int

	// tried identifies the release and the node's state at the last staging. While neither changes, staging is not
	// repeated, except at the time retry.
	tried    string
	current  bool
	err      error
	failures int
	retry    time.Time
}

func (t *tracking) fail(now time.Time, interval time.Duration, err error) {
	t.err, t.current = err, false
	t.failures++
	switch {
	case errors.Is(err, fault.FailedBefore):
		t.retry = time.Time{}
	case errors.Is(err, fault.Later):
		t.retry = now.Add(backOff(time.Minute, t.failures, interval))
		t.due = t.retry
	default:
		// Try again later: somebody may push a signature or free some space.
		t.retry = now.Add(backOff(interval/2, t.failures, max(interval, 24*time.Hour)))
	}
}

func (s *step) follows() bool {
	c := s.config
	return c.Interval > 0 && (c.Image != "" || c.Channel.Source() != "")
}

// polls reports whether the agent may look for upgrades now.
func (s *step) polls() bool {
	return s.Find != nil && s.follows() && !s.status.Tracking.Paused && s.booted.State == state.Good && s.status.Degraded == ""
}

// followsTag reports whether a moved tag could still change the current turn. If not, no step polls, so an overdue
// poll must not wake the agent early.
func (s *step) followsTag() bool {
	t := s.Turn
	return t == nil || t.Tracked != "" && t.Phase != rebooting && t.Phase != releasing
}

// poll asks the registry if that is due, and reports whether it has an answer.
func (s *step) poll(ctx context.Context) (Release, bool) {
	t, interval := &s.tracking, s.config.Interval
	if !s.polls() || s.Clock().Before(t.due) {
		return Release{}, false
	}
	began := s.Clock()
	release, err := s.Find(ctx, s.config, s.booted)
	if t.findErr = err; err != nil {
		t.findFailed++
		interval = backOff(time.Minute, t.findFailed, interval)
		if s.Turn != nil {
			logrus.Warnf("cannot tell whether the staged image is still the tracked one: %v", err)
		}
	} else {
		t.findFailed, t.checked = 0, began
	}
	t.due = s.Clock().Add(spread(interval*9/10, interval*11/10))
	return release, err == nil
}

// pollNow polls once more before arming, so that a node that has waited long does not try an image that has been
// withdrawn.
func (s *step) pollNow() {
	if s.Turn.Tracked != "" && s.Clock().Sub(s.tracking.checked) > 5*time.Second {
		s.tracking.due = time.Time{}
	}
}

// abandoned reports whether the turn's image is no longer the tracked one.
func (s *step) abandoned(ctx context.Context) bool {
	if s.Find != nil && !s.follows() {
		return true
	}
	if release, ok := s.poll(ctx); !ok || release.Resolved == s.Turn.Tracked {
		return false
	}
	s.tracking.due, s.tracking.tried = time.Time{}, ""
	return true
}

// track stages a new release, and starts a turn for it.
func (s *step) track(ctx context.Context) error {
	t := &s.tracking
	release, ok := s.poll(ctx)
	if !ok {
		return errIdle
	}
	if err := s.awaitMinAge(release); err != nil {
		return err
	}
	if t.tried != s.attempt(release) {
		t.failures = 0
	} else if t.current || t.err != nil && (t.retry.IsZero() || s.Clock().Before(t.retry)) {
		return errIdle
	}
	result, err := s.stage(ctx, release)
	if lock.IsBusy(err) {
		// The node was only busy, so try again soon.
		t.due = s.Clock().Add(5 * time.Second)
		return err
	}
	if err := s.look(ctx); err != nil {
		return err
	}
	t.tried, t.err, t.current = s.attempt(release), nil, err == nil && result.Outcome == api.Unchanged
	if err != nil {
		t.fail(s.Clock(), s.config.Interval, err)
	}
	if err != nil || t.current {
		return errIdle
	}
	s.Turn = s.newTurn(s.status.Find(result.Deployment))
	if s.Turn.Deployment == 0 {
		s.Turn = nil
		return errIdle
	}
	s.Turn.Tracked = release.Resolved
	return s.save()
}

// awaitMinAge returns a wait until the tag has pointed at the release for minAge. It ignores the image's own date,
// which is fake in a reproducible build. Nothing is staged before then, because on A/B staging overwrites the
// rollback target.
func (s *step) awaitMinAge(r Release) error {
	now := s.Clock().UTC()
	if s.config.MinAge == 0 || r.Resolved == s.booted.Resolved {
		if s.Seen == nil {
			return nil
		}
		s.Seen = nil
		return s.save()
	}
	if s.Seen == nil || s.Seen.Resolved != r.Resolved || s.Seen.Since.After(now) {
		s.Seen = &sighting{Image: r.Image, Resolved: r.Resolved, Since: now}
		if err := s.save(); err != nil {
			return err
		}
	}
	end := s.oldEnough()
	if !now.Before(end) {
		return nil
	}
	if end.Before(s.tracking.due) {
		s.tracking.due = end
	}
	return errIdle
}

// oldEnough returns when the release reaches minAge, or zero if the agent is not waiting for that.
func (s *step) oldEnough() time.Time {
	if s.Seen == nil {
		return time.Time{}
	}
	return s.Seen.Since.Add(s.config.MinAge)
}

func (s *step) attempt(r Release) string {
	newest := s.status.Deployments[0]
	return fmt.Sprint(r, s.booted.ID, newest.ID, newest.State, s.status.Next)
}

func (s *step) stage(ctx context.Context, r Release) (api.Result, error) {
	// After each start the agent also stages the running image, in case the kernel arguments have changed. Do not
	// announce that.
	if r.Resolved != s.booted.Resolved {
		s.announce(ctx, reboot.Staging, "staging "+r.Image)
	}
	result, err := s.Node.Upgrade(ctx, flow.Request{Trigger: flow.Agent, Image: r.Pinned, Name: r.Image, StageOnly: true, Gentle: true})
	if err != nil || result.Bytes != nil {
		debug.FreeOSMemory()
	}
	return result, err
}
