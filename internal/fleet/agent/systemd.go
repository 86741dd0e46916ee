package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// notify sends a message to systemd. Outside a unit it does nothing.
func notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		logrus.Debugf("notifying systemd: %v", err)
	}
}

const (
	// stepLimit is far above all the timeouts of one step together.
	stepLimit = 30 * time.Minute
	forever   = 365 * 24 * time.Hour
)

// watchdog pings systemd's watchdog only while the main loop meets its deadlines. So systemd also restarts the
// service if only the loop hangs.
type watchdog struct{ deadline atomic.Int64 }

// expect sets the deadline for the main loop's next call to d from now.
func (w *watchdog) expect(d time.Duration) { w.deadline.Store(int64(live.Uptime() + d)) }

func (w *watchdog) run(ctx context.Context) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	for sleep(ctx, limit/4) == nil {
		if int64(live.Uptime()) < w.deadline.Load() {
			notify(daemon.SdNotifyWatchdog)
		}
	}
}

// line is the report in one line.
func (r Report) line() string {
	line := cmp.Or(r.Message, "running "+text.Line(r.Version))
	if r.Reason != "" {
		line += " (since " + r.Since.UTC().Format(time.RFC3339) + ")"
	}
	if strings.HasPrefix(line, string(r.State)) {
		return line
	}
	return fmt.Sprintf("%s: %s", r.State, line)
}

// Log logs the report, with its parts as fields.
func (r Report) Log() {
	entry := logrus.WithFields(logrus.Fields{"state": r.State, "version": r.Version, "digest": r.Digest, "next_version": r.NextVersion})
	if r.Reason != "" {
		entry = entry.WithFields(logrus.Fields{"waiting": r.Reason, "waiting_for": r.For, "waiting_since": r.Since.UTC().Format(time.RFC3339)})
	}
	if r.State == reboot.RolledBack || r.State == reboot.Failing || r.Reason == ReasonError {
		entry.Warn(r.line())
	} else {
		entry.Info(r.line())
	}
}

// LogToJournal logs directly to the journal if stderr is connected to it. That keeps the levels, and the fields as
// OSUPGRADE_STATE and so on.
func LogToJournal() {
	if connected, _ := journal.StderrIsJournalStream(); connected && journal.Enabled() {
		logrus.AddHook(journalHook{})
		logrus.SetOutput(io.Discard)
	}
}

type journalHook struct{}

func (journalHook) Levels() []logrus.Level { return logrus.AllLevels }

func (journalHook) Fire(e *logrus.Entry) error {
	fields := map[string]string{"SYSLOG_IDENTIFIER": "osupgrade"}
	for key, value := range e.Data {
		if s := text.Line(fmt.Sprint(value)); s != "" {
			fields["OSUPGRADE_"+strings.ToUpper(key)] = s
		}
	}
	priority := journal.PriErr
	switch e.Level {
	case logrus.WarnLevel:
		priority = journal.PriWarning
	case logrus.InfoLevel:
		priority = journal.PriInfo
	case logrus.DebugLevel, logrus.TraceLevel:
		priority = journal.PriDebug
	}
	return journal.Send(text.Block(e.Message), priority, fields)
}
