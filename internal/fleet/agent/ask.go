package agent

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// link is a coordinator that is ready for use.
type link struct {
	reboot.Coordinator
	kind config.Coordinator
	file string
}

// settings are those of the file that a reboot was asked with, while it loads.
func (s *step) settings() config.Reboot {
	if s.Turn != nil && s.Turn.ConfigFile != "" {
		if c, err := config.Load(config.Source{File: s.Turn.ConfigFile}); err == nil {
			return c.Reboot
		}
	}
	return s.config.Reboot
}

// use calls the coordinator that has the turn, or else the configured one.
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
		// The credentials may have been renewed.
		s.link = link{}
	}
	return err
}

// answer is a coordinator's "not yet", which stands until it is time to ask again.
type answer struct {
	question     string
	err          error
	since, until time.Time
}

func (t *turn) question() string { return fmt.Sprint(t.Phase, t.Deployment, t.Outcome, t.Tracked) }

// standing reports whether the last answer is to this turn, and still fresh.
func (s *step) standing() bool {
	return s.Turn != nil && s.asked.question == s.Turn.question() && s.Clock().Before(s.asked.until)
}

// ask is use, at a pace that does not depend on how often the agent wakes.
func (s *step) ask(call func(reboot.Coordinator) error) error {
	if s.standing() {
		return s.asked.err
	}
	err := s.use(call)
	if err == nil {
		s.asked = answer{}
		return nil
	}
	return s.putOff(err)
}

// putOff makes err the answer until it is time to ask again.
func (s *step) putOff(err error) error {
	now := s.Clock()
	if s.asked.question != s.Turn.question() {
		s.asked = answer{question: s.Turn.question(), since: now}
	}
	s.asked.err, s.asked.until = err, now.Add(pause(err, now.Sub(s.asked.since)))
	return err
}

// pause grows with the time already waited, and is spread so that a fleet does
// not keep step.
func pause(err error, waited time.Duration) time.Duration {
	least, most := 10*time.Second, time.Minute
	if wait, ok := errors.AsType[*reboot.Wait](err); ok {
		switch wait.Reason {
		case reboot.ReasonDrain, reboot.ReasonNode, reboot.ReasonInhibitor, ReasonCheck:
			// The node is out of service meanwhile.
			least, most = 3*time.Second, 10*time.Second
		}
		least = max(least, wait.Retry)
	}
	mean := max(least, min(waited/10, most))
	return spread(mean/2, mean*3/2)
}

func spread(from, to time.Duration) time.Duration { return from + rand.N(to-from+1) }

// backOff doubles first for each failure after one.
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
