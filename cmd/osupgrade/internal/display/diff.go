package display

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Diff shows how two systems differ.
func Diff(d api.Diff) string {
	var p page
	if d.From.Deployment != 0 && d.From.Deployment == d.To.Deployment {
		p.line("", "both sides are "+systemName(d.From)+": name an image or another deployment to compare it with")
		return p.String()
	}
	p.field("From", systemName(d.From))
	p.field("To", systemName(d.To))
	p.field("Kernel", change(d.From.Kernel, d.To.Kernel))
	var args []string
	for _, arg := range d.RemovedKernelArgs {
		args = append(args, "-"+arg)
	}
	for _, arg := range d.AddedKernelArgs {
		args = append(args, "+"+arg)
	}
	p.field("Arguments", text.Line(strings.Join(args, " ")))
	p.field("Summary", d.Summary)
	if d.Note != "" {
		p.field("Packages", "not compared: "+text.Line(d.Note))
	}
	// Do not wrap the lists, because scripts search them.
	if len(d.Packages) > 0 {
		p.WriteString("\n")
	}
	archs := map[string]int{}
	for _, c := range d.Packages {
		archs[c.Name]++
	}
	for _, c := range d.Packages {
		name, versions := c.Name, c.From+c.To
		if archs[name] > 1 && c.Arch != "" {
			name += ":" + c.Arch
		}
		if c.From != "" && c.To != "" {
			versions = c.From + " -> " + c.To
		}
		fmt.Fprintf(&p, "%-11s%s\n", c.Kind, text.Line(name+" "+versions))
	}
	if len(d.Files) > 0 {
		p.WriteString("\n")
	}
	for _, f := range d.Files {
		if f.Detail != "" {
			f.Path += " (" + f.Detail + ")"
		}
		fmt.Fprintf(&p, "%-11s%s\n", f.Kind, text.Line(f.Path))
	}
	return p.String()
}

func systemName(s api.System) string {
	where := s.Image
	if s.Deployment != 0 {
		where = fmt.Sprint("deployment ", s.Deployment)
	}
	return text.Line(cmp.Or(s.Version, "no version") + " (" + where + ")")
}
