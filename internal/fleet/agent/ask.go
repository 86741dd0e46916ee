package agent

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// link caches a connected coordinator.
type link struct {
	reboot.Coordinator
	kind config.Coordinator
	file string
}

// settings returns the reboot settings. If the reboot was requested with --config and that file still loads, they
// come from there.
func (s *step) settings() config.Reboot {
	if s.Turn != nil && s.Turn.ConfigFile != "" {
		if c, err := config.Load(config.Source{File: s.Turn.ConfigFile}); err == nil {
			return c.Reboot
		}
	}
	return s.config.Reboot
}

// use calls the coordinator that the current turn was requested from, or else the configured one.
func (s *step) use(call func(reboot.Coordinator) error) error {
	settings, file := s.settings(), ""
	if t := s.Turn; t != nil {
		if file = t.ConfigFile; t.Coordinator != "" {
			settings.Coordinator = t.Coordinator
		}
	}
	if s.link.Coordinator == nil || s.link.kind != settings.Coordinator || s.link.file != file {
		c, err := s.Connect(settings)
		if err != nil {
			return err
		}
		s.link = link{c, settings.Coordinator, file}
	}
	err := call(s.link.Coordinator)
	if _, waiting := errors.AsType[*reboot.Wait](err); err != nil && !waiting {
		// Connect again next time, in case the credentials have been renewed.
		s.link = link{}
	}
	return err
}

// answer caches a coordinator's "not yet" until it is time to ask again.
type answer struct {
	question     string
	err          error
	since, until time.Time
}

func (t *turn) question() string { return fmt.Sprint(t.Phase, t.Deployment, t.Outcome, t.Tracked) }

// hasCachedAnswer reports whether the cached answer belongs to this turn and has not expired.
func (s *step) hasCachedAnswer() bool {
	return s.Turn != nil && s.asked.question == s.Turn.question() && s.Clock().Before(s.asked.until)
}

// ask is like use, but returns the cached answer until that expires. So the rate of requests does not depend on
// how often the agent wakes.
func (s *step) ask(call func(reboot.Coordinator) error) error {
	if s.hasCachedAnswer() {
		return s.asked.err
	}
	err := s.use(call)
	if err == nil {
		s.asked = answer{}
		return nil
	}
	return s.cacheAnswer(err)
}

// cacheAnswer caches err as the coordinator's answer.
func (s *step) cacheAnswer(err error) error {
	now := s.Clock()
	if s.asked.question != s.Turn.question() {
		s.asked = answer{question: s.Turn.question(), since: now}
	}
	s.asked.err, s.asked.until = err, now.Add(pause(err, now.Sub(s.asked.since)))
	return err
}

// pause returns the time until the next request. It grows with the time already waited, and has jitter so that
// nodes do not ask in step.
func pause(err error, waited time.Duration) time.Duration {
	least, most := 10*time.Second, time.Minute
	if wait, ok := errors.AsType[*reboot.Wait](err); ok {
		switch wait.Reason {
		case reboot.ReasonDrain, reboot.ReasonNode, reboot.ReasonInhibitor, ReasonCheck:
			// Ask often, because the node is out of service during these waits.
			least, most = 3*time.Second, 10*time.Second
		}
		least = max(least, wait.Retry)
	}
	mean := max(least, min(waited/10, most))
	return spread(mean/2, mean*3/2)
}

func spread(from, to time.Duration) time.Duration { return from + rand.N(to-from+1) }

// backOff returns first, doubled for each failure after the first one, up to a limit.
func backOff(first time.Duration, failures int, limit time.Duration) time.Duration {
	for ; failures > 1 && first < limit; failures-- {
		first *= 2
	}
	return min(first, limit)
}

// timedWait is a wait whose end is known.
type timedWait struct {
	error
	left time.Duration
}

func (w timedWait) Unwrap() error { return w.error }

func until(now, end time.Time, reason reboot.Reason, format string, args ...any) error {
	return timedWait{reboot.Waitf(reason, format, args...), end.Sub(now)}
}
