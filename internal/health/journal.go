package health

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/tool"
)

// The entries by which systemd says that a unit has failed, and that it could
// not start one. They are in its sd-messages.h.
const (
	unitFailed  = "MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c"
	startFailed = "MESSAGE_ID=be02cf6855d2428ba40df7e9d022f03d"
)

var earlyFailure = regexp.MustCompile(`(?m)^(\S+): (?:Job \S+ failed|Failed) with result`)

// thisBoot stands for the current boot's id.
const thisBoot = "0"

// Explain lists the units that are to blame for this boot, the suspects first.
// It finds what it can in a bounded time, since a reboot waits for it.
func Explain(ctx context.Context, suspects []string) []state.Unit {
	ctx, cancel := context.WithTimeout(ctx, 25*time.Second)
	defer cancel()
	// A boot that hangs early has not moved its journal to the disk yet.
	journalctl(ctx, "--flush")
	briefly, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = withSystemd(briefly, func(conn *dbus.Conn) error { // it may be what hangs
		for _, u := range obstacles(briefly, conn) {
			suspects = append(suspects, u.Name)
		}
		return nil
	})
	return FailedUnits(ctx, thisBoot, suspects...)
}

// FailedUnits gives the suspects, and then the units that the journal of a boot
// shows to have failed, each with its last lines.
func FailedUnits(ctx context.Context, bootID string, suspects ...string) (found []state.Unit) {
	names := slices.Clone(suspects)
	for line := range strings.Lines(journalctl(ctx, "--boot="+bootID, "--output=json", "--output-fields=UNIT", "_PID=1", unitFailed, startFailed)) {
		var entry struct{ Unit string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Unit != "" {
			names = append(names, entry.Unit)
		}
	}
	// Until journald runs, systemd logs through the kernel, in plain text with no UNIT.
	early := journalctl(ctx, "--boot="+bootID, "--output=cat", "_TRANSPORT=kernel", "SYSLOG_IDENTIFIER=systemd")
	for _, match := range earlyFailure.FindAllStringSubmatch(early, -1) {
		names = append(names, match[1])
	}
	for i, name := range names {
		if len(found) < state.MaxUnits && slices.Index(names, name) == i {
			log := journalctl(ctx, "--boot="+bootID, "--unit="+name, "--output=cat", "--lines="+strconv.Itoa(state.MaxLogLines))
			found = append(found, state.NewUnit(name, linesWith(early, name)+log))
		}
	}
	return found
}

func linesWith(log, word string) string {
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(log)), func(line string) bool { return !strings.Contains(line, word) })
	return strings.Join(lines, "")
}

// JournalHas reports whether this user's journalctl can open that boot.
func JournalHas(ctx context.Context, bootID string) bool {
	return journalctl(ctx, "--boot="+bootID, "--lines=1") != ""
}

// journalctl gives nothing if it fails: an explanation is never worth an error.
func journalctl(ctx context.Context, args ...string) string {
	out, err := tool.Journalctl.Run(ctx, append(args, "--quiet")...)
	if err != nil {
		logrus.Debug(err)
		return ""
	}
	return out
}
