package display

import (
	"cmp"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/node"
	"github.com/osupgrade/osupgrade/internal/text"
)

// History shows events, the oldest first.
func History(events []node.Event) string {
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
	}
	return p.String()
}
