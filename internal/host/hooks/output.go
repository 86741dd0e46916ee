package hooks

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	// A longer line is logged in pieces.
	maxLine = 4096
	// These keep a failure's output within the history's limit.
	keptLines, keptWidth = 10, 190
)

// output logs each line that is written to it, and keeps the last ones.
type output struct {
	log     func(line string)
	partial []byte
	last    []string
}

func (o *output) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		room := rest[:min(len(rest), maxLine-len(o.partial))]
		line, _, ended := bytes.Cut(room, []byte("\n"))
		o.partial, rest = append(o.partial, line...), rest[len(line):]
		if ended {
			rest = rest[1:]
		}
		if ended || len(o.partial) == maxLine {
			o.endLine()
		}
	}
	return len(p), nil
}

func (o *output) endLine() {
	if line := text.Line(strings.TrimRight(string(o.partial), "\r")); line != "" {
		o.log(line)
		o.last = append(o.last[max(0, len(o.last)+1-keptLines):], text.Clip(line, keptWidth))
	}
	o.partial = o.partial[:0]
}

// end gives the last lines.
func (o *output) end() string {
	o.endLine()
	return strings.Join(o.last, "\n")
}

// journalLog writes a hook's lines to the journal, or to standard error if there is no journal. It does not
// use our own log, since the job sends that to its pod, and the lines may hold secrets.
func journalLog(hook string) func(string) {
	return func(line string) {
		if journal.Send(line, journal.PriInfo, map[string]string{"SYSLOG_IDENTIFIER": "osupgrade-hook", "OSUPGRADE_HOOK": hook}) != nil {
			fmt.Fprintf(os.Stderr, "%s: %s\n", text.Line(hook), line)
		}
	}
}
