package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/metrics"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Service runs an Agent under systemd.
type Service struct {
	Agent *Agent
	// Load reads the configuration: at the start, and at each value on Reload.
	Load   func() (config.Config, error)
	Reload <-chan os.Signal
	// Watch lists file patterns. A change of such a file triggers a step.
	Watch []string
	// A change of the file Handover triggers a reload of the configuration.
	Handover string

	configured bool
	handedOver string // Handover's stamp when it was last read
	configErr  error
	exporter   metrics.Exporter
	watchdog   watchdog
	logged     Report
	tended     time.Time
	faults     int // as many as there were then
	warned     map[string]string
}

// Config is the last good configuration.
func (s *Service) Config() config.Config { return s.Agent.config }

// errRestart ends the service so that systemd starts it afresh.
var errRestart = errors.New("restarting to apply the new proxy settings")

// Run returns when ctx ends.
func (s *Service) Run(ctx context.Context) (err error) {
	show := s.Agent.Show
	s.Agent.Show = func(r Report) { show(r); s.show(r) }
	s.warned = map[string]string{}
	defer func() { err = errors.Join(err, s.exporter.Close()) }()
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { s.watchdog.run(ctx) })
	background.Go(func() { s.followEtc(ctx) })

	err = s.configure()
	for err == nil && ctx.Err() == nil {
		// Take the stamp before the step, so that a change during the step is not missed.
		seen := stamp(s.Watch...)
		err = s.idle(ctx, s.step(ctx).Next, seen)
	}
	notify("STOPPING=1")
	if errors.Is(err, errRestart) {
		logrus.Info(err)
	}
	return nil
}

// configure loads the configuration, and keeps the previous one if the new one is invalid. Without any valid one
// the agent only reports the error, because the defaults would reboot without a lock.
func (s *Service) configure() error {
	defer notify("READY=1")
	s.handedOver = stamp(s.Handover)
	c, err := s.Load()
	s.configErr = err
	switch {
	case err != nil && s.configured:
		logrus.Errorf("keeping the last good configuration: %v", err)
	case err != nil:
	case s.configured && c.Proxy != s.Config().Proxy:
		return errRestart
	default:
		c.ApplyProxy()
		s.Agent.Configure(c)
		s.configured = true
		c.LogWarnings()
		logrus.Info(describe(c))
	}
	return nil
}

func describe(c config.Config) string {
	source := cmp.Or(c.Channel.String(), c.Image)
	if c.Interval == 0 || source == "" {
		return fmt.Sprintf("following no image, since interval and image are not both set; the coordinator is %s", c.Reboot.Coordinator)
	}
	return fmt.Sprintf("following %s every %s; the coordinator is %s", source, c.Interval, c.Reboot.Coordinator)
}

func (s *Service) step(ctx context.Context) Report {
	s.watchdog.expect(stepLimit)
	if !s.configured {
		// There is no valid configuration yet, so pick up a corrected file without waiting for a reload.
		_ = s.configure()
	}
	if !s.configured {
		return s.Agent.Stall(ReasonConfig, "a valid configuration", s.configErr)
	}
	// Try again, because the address may not have been configured at startup.
	s.warn("metrics", s.exporter.Configure(s.Config().Metrics))
	r := s.Agent.Step(ctx)
	s.tend(ctx, r)
	return r
}

// tend does the node's periodic maintenance. It runs rarely, because it reads each deployment's kernel and init
// while it holds the node's lock.
func (s *Service) tend(ctx context.Context, r Report) {
	const soon, every = 10 * time.Minute, 6 * time.Hour
	if s.tended.IsZero() {
		s.tended, s.faults = time.Now().Add(soon-every), r.Faults
	}
	if since := time.Since(s.tended); since < every && r.Faults <= s.faults || r.State == reboot.Rebooting {
		return
	}
	status, err := s.Agent.Node.Tend(ctx)
	if errors.Is(err, fault.Later) {
		return
	}
	s.tended, s.faults = time.Now(), r.Faults
	s.warn("maintaining the boot partition", err)
	for _, found := range status.Faults {
		logrus.Warn(found)
	}
}

// followEtc keeps the rescue copy of /etc up to date, until shutdown. It also runs during a long step, and without
// a valid configuration.
func (s *Service) followEtc(ctx context.Context) {
	var seen uint64
	for stopped, said := false, ""; !stopped; {
		stopped = sleep(ctx, 30*time.Second) != nil
		var err error
		if seen, err = s.Agent.Node.FollowEtc(context.WithoutCancel(ctx), seen); err != nil && err.Error() != said {
			said = err.Error()
			logrus.Warnf("the rescue copy of /etc is not up to date: %v", err)
		}
	}
}

// idle sleeps until the next step is due or a watched file changes. It checks each second, which is cheaper than a
// step, and also notices when the clock is set.
func (s *Service) idle(ctx context.Context, d time.Duration, seen string) error {
	end := time.Now().Add(d)
	for {
		s.watchdog.expect(stepLimit)
		select {
		case <-ctx.Done():
			return nil
		case <-s.Reload:
			notify("RELOADING=1")
			return s.configure()
		case <-time.After(max(min(time.Until(end), time.Second), 50*time.Millisecond)):
		}
		if stamp(s.Handover) != s.handedOver {
			return s.configure()
		}
		if now := time.Now(); now.After(end) || now.Round(0).After(end) || stamp(s.Watch...) != seen {
			return nil
		}
	}
}

func stamp(patterns ...string) string {
	var stamp strings.Builder
	for _, pattern := range patterns {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			if info, err := os.Stat(name); err == nil {
				fmt.Fprintln(&stamp, name, info.Size(), info.ModTime().UnixNano())
			}
		}
	}
	return stamp.String()
}

func (s *Service) show(r Report) {
	if r.State == reboot.Staging {
		// A download may take any time, and has its own timeouts.
		s.watchdog.expect(forever)
	} else {
		s.watchdog.expect(stepLimit)
	}
	s.warn("metrics file", s.exporter.Set(metrics.Sample{Status: r.Status, For: r.For, Pending: r.Pending, Faults: r.Faults, HeldBack: r.HeldBack, SetAside: r.SetAside, BadConfig: s.configErr != nil}))
	if r.State != s.logged.State || r.Message != s.logged.Message {
		s.logged = r
		r.Log()
		notify("STATUS=" + r.line())
	}
}

// warn logs an error unless it is the same as last time.
func (s *Service) warn(about string, err error) {
	if err == nil {
		delete(s.warned, about)
	} else if s.warned[about] != err.Error() {
		s.warned[about] = err.Error()
		logrus.Warnf("%s: %v", about, err)
	}
}
