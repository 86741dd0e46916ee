package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LocalDiff shows how the node's files differ from the image's: at the given paths, or everywhere.
func LocalDiff(d api.LocalDiff, paths []string) string {
	var p page
	for _, c := range d.Changes {
		// Do not wrap, because people copy the path.
		fmt.Fprintf(&p, "%-8s%s", c.Kind, text.Line(c.String()))
		switch {
		case c.Kind == api.InUse:
			p.WriteString("  " + describeInUse(c))
		case c.Rights:
			p.WriteString("  HELD BACK: the image has another owner or wider permissions")
		case c.HeldBack:
			p.WriteString("  HELD BACK: the image changed it too")
		}
		p.WriteString("\n")
	}
	for _, t := range d.Texts {
		p.text(t)
	}
	switch {
	case len(d.Changes) == 0 && len(paths) > 0:
		p.line("", "this node has changed nothing there")
	case len(d.Changes) == 0:
		p.line("", "this node has changed nothing")
	case len(paths) == 0 && slices.ContainsFunc(d.Changes, func(c api.Change) bool { return c.HeldBack }):
		p.WriteString("\n")
		p.line("To see both versions:     ", "osupgrade diff --local PATH")
		p.line("To keep this node's:      ", "osupgrade restore --keep-mine PATH")
		p.line("To take the image's:      ", "osupgrade restore PATH")
		p.line("To take only its rights:  ", "osupgrade restore --rights PATH")
	}
	return p.String()
}

// describeInUse does not wrap, because people copy the "follow" setting from it.
func describeInUse(c api.Change) string {
	s := "in use, so images leave it alone"
	if c.Differs {
		s += "; the image's files in it are from " + cmp.Or(c.From, "an earlier release")
	}
	if c.Withheld > 0 {
		s += fmt.Sprintf("; new files withheld: %d", c.Withheld)
	}
	if c.Follow != "" {
		s += ". If they are not part of its data, this setting adds them at the next boot: " + c.Follow
	}
	return text.Line(s)
}

func (p *page) inUse(label string, changes []api.Change) {
	for _, c := range changes {
		fmt.Fprintf(p, "%-11s%s: %s\n", label+":", text.Line(c.Path), describeInUse(c))
	}
}

func (p *page) text(t api.Text) {
	fmt.Fprintf(p, "\n%s\n  the image's: %s\n  this node's: %s\n", text.Line(t.Path), text.Line(t.Image), text.Line(t.Node))
	if t.NotShown != "" {
		p.line("  ", "the content is not shown, since "+t.NotShown)
	}
	for line := range strings.Lines(t.Diff) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i := range cells {
			cells[i] = text.Line(cells[i])
		}
		p.WriteString(strings.Join(cells, "\t") + "\n")
	}
}
