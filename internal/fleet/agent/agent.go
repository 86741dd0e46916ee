// Package agent upgrades a node unattended: it tracks an image, stages it, waits for the node's turn, reboots, and
// releases the turn.
//
// All progress is on the disk, in the node's state and in agent.json. Each step reads both again. So the service
// and a command can alternate, and either can be killed.
package agent

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Agent is not safe for concurrent use.
type Agent struct {
	Node   *flow.Node
	BootID string
	// Records must survive a reboot. Run need not.
	Records, Run string
	// Find resolves the configured image or channel. If it is nil, the agent only completes reboots that are under
	// way.
	Find    func(context.Context, config.Config, api.Deployment) (Release, error)
	Connect func(config.Reboot) (reboot.Coordinator, error)
	Clock   func() time.Time
	// Starting, if set, names what is still starting after the boot. It returns "" when all is up.
	Starting func(context.Context) string
	// Uncordon, if set, ends the drain that preceded an adoption's reboot. It is called between turns, on a good system.
	Uncordon func(context.Context, config.Config) error
	// Show is called with each report, also in the middle of a step.
	Show func(Report)
	// OS is the running system's id, as in os-release.
	OS string

	config config.Config
	// The remaining fields are caches, and may be lost at any time.
	link     link
	tracking tracking
	asked    answer
	shown    shown
}

// Configure applies a configuration, and clears the caches that depend on the previous one.
func (a *Agent) Configure(c config.Config) {
	a.config, a.link, a.asked, a.shown.sent = c, link{}, answer{}, time.Time{}
	a.tracking = tracking{checked: a.tracking.checked, due: a.Clock().Add(spread(0, min(c.Interval, time.Minute)))}
}

// step is one pass of the agent over the node's state, under the agent's lock.
type step struct {
	*Agent
	file
	status api.Status
	booted api.Deployment
}

// Step does all that can be done without waiting.
func (a *Agent) Step(ctx context.Context) (report Report) {
	err := a.locked(ctx, 0, func(s *step) error {
		report = s.publish(ctx, s.advance(ctx))
		return nil
	})
	switch {
	case err == nil:
	case errors.Is(err, fault.Later):
		// A command holds the lock and reports its own progress, so repeat the last report.
		report = a.shown.last
		report.Err, report.Next = err, time.Second
	default:
		report = a.Stall(ReasonError, "the node's state to be readable", err)
	}
	return report
}

// locked runs one step under the agent's lock. It waits up to the timeout for the lock.
func (a *Agent) locked(ctx context.Context, timeout time.Duration, do func(*step) error) (err error) {
	held, err := lock.Await(ctx, filepath.Join(a.Run, "agent.lock"), timeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, held.Release()) }()
	s := &step{Agent: a}
	if err := s.look(ctx); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	return do(s)
}

func (s *step) look(ctx context.Context) error {
	status, err := s.Node.RecordedStatus(ctx)
	if err != nil {
		return err
	}
	if status.Booted == nil || status.Find(*status.Booted) == nil {
		return errors.New("the booted deployment is unknown: run osupgrade doctor")
	}
	s.status, s.booted = status, *status.Find(*status.Booted)
	return nil
}

// errIdle ends a step with nothing to do and nothing to wait for.
var errIdle = errors.New("nothing to do")

// advance calls move until it has to stop. It returns the cause, or nil if there is nothing left to do.
func (s *step) advance(ctx context.Context) error {
	// No upgrade needs this many moves. The limit keeps a bug from looping for ever.
	for range 20 {
		if err := s.move(ctx); errors.Is(err, errIdle) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return errors.New("the agent is looping without making progress")
}

// move takes the next step of an upgrade, and returns nil if another may follow.
func (s *step) move(ctx context.Context) error {
	if s.Turn == nil {
		return s.begin(ctx)
	}
	if moved, err := s.review(ctx); moved || err != nil {
		return err
	}
	switch s.Turn.Phase {
	case queued:
		return s.awaitWindow(ctx)
	case asking, draining:
		return s.acquire(ctx)
	case arming:
		return s.useTurn(ctx)
	case rebooting:
		return s.awaitReboot(ctx)
	case releasing:
		return s.release(ctx)
	}
	// A newer release stored a phase that this one does not know.
	return s.end(reboot.Cancelled)
}
