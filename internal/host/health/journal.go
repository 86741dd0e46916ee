package health

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/state"
)

// failedUnit matches systemd's message that a unit has failed, or could not be started. It matches the text,
// and not journal fields, because systemd writes to the kernel's log until journald is up.
var failedUnit = regexp.MustCompile(`(?m)^(\S+): (?:Failed|Job \S+ failed) with result `)

// thisBoot stands for the current boot's id.
const thisBoot = "0"

// Explain lists the units that are to blame for this boot's failure, the suspects first. Its time is limited,
// since a reboot waits for it.
func Explain(ctx context.Context, suspects []string) []state.Unit {
	ctx, cancel := context.WithTimeout(ctx, 25*time.Second)
	defer cancel()
	// A boot that hangs early has not moved its journal to the disk yet.
	journalctl(ctx, "--flush")
	shortCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = withSystemd(shortCtx, func(conn *dbus.Conn) error { // systemd may be what hangs
		for _, u := range blockingUnits(shortCtx, conn) {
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
	boot := "--boot=" + bootID
	early := journalctl(ctx, boot, "--output=cat", "--priority=notice", "_TRANSPORT=kernel", "SYSLOG_PID=1")
	late := journalctl(ctx, boot, "--output=cat", "--priority=notice", "_PID=1")
	for _, match := range failedUnit.FindAllStringSubmatch(early+"\n"+late, -1) {
		names = append(names, match[1])
	}
	for i, name := range names {
		if len(found) < state.MaxUnits && slices.Index(names, name) == i {
			log := journalctl(ctx, boot, "--unit="+name, "--output=cat", "--lines="+strconv.Itoa(state.MaxLogLines))
			found = append(found, state.NewUnit(name, linesNaming(name, early)+log))
		}
	}
	return found
}

func linesNaming(unit, log string) string {
	var found strings.Builder
	for line := range strings.Lines(log) {
		if strings.Contains(" "+line, " "+unit) {
			found.WriteString(strings.TrimSpace(line) + "\n")
		}
	}
	return found.String()
}

// JournalHas reports whether this user's journalctl can open that boot.
func JournalHas(ctx context.Context, bootID string) bool {
	return journalctl(ctx, "--boot="+bootID, "--lines=1") != ""
}

// journalctl returns "" if it fails, since a missing explanation is no reason to fail.
func journalctl(ctx context.Context, args ...string) string {
	out, err := tool.Journalctl.Run(ctx, append(args, "--quiet")...)
	if err != nil {
		logrus.Debug(err)
		return ""
	}
	return out
}
