package display

import (
	"cmp"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// History shows events, the oldest first.
func History(events []api.Event) string {
	var p page
	for _, e := range events {
		what := text.Line(cmp.Or(e.Version, e.Image))
		if e.Deployment != 0 {
			what += fmt.Sprintf(" (deployment %d)", e.Deployment)
		}
		if e.Reason != "" {
			what += ": " + e.Reason
		}
		p.line(fmt.Sprintf("%s  %-12s", when(e.Time), text.Clip(text.Line(e.Event), 11)), what)
		if e.Message != "" {
			p.line("    ", e.Message)
		}
		if e.Output != "" {
			p.line("    | ", e.Output)
		}
		for _, u := range e.Units {
			p.line("    ", u.Name+":")
			for _, line := range u.Log {
				p.line("      | ", line)
			}
		}
		if e.NoJournal {
			p.line("    ", "no journal of boot "+e.BootID+" can be read here")
		} else if e.BootID != "" {
			p.line("    ", "that boot's journal: journalctl -b "+e.BootID)
		}
	}
	return p.String()
}
