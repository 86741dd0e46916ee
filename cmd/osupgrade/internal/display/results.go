package display

import (
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Result shows what a command did.
func Result(r api.Result) string {
	var p page
	if r.Plan != nil {
		p.WriteString(Plan(*r.Plan) + "\n")
	}
	for _, action := range r.Actions {
		p.line("- ", action)
	}
	// Do not wrap, because scripts search the message.
	p.WriteString(text.Line(Remedies.Complete(r.Message)) + "\n")
	if b := r.Bytes; b != nil {
		p.line("", fmt.Sprintf("fetched %s, reused %s, wrote %s", text.Bytes(b.Fetched), text.Bytes(b.Reused), text.Bytes(b.Written)))
	}
	if v := r.Preview; v != nil {
		p.field("Version", change(v.FromVersion, r.Version))
		p.field("Kernel", change(v.FromKernel, v.ToKernel))
		p.field("Arguments", strings.Join(v.KernelArgs, " "))
		for _, arg := range v.AddedKernelArgs {
			p.field("Adds", "the kernel argument "+arg)
		}
		for _, arg := range v.RemovedKernelArgs {
			p.field("Removes", "the kernel argument "+arg)
		}
		p.field("To fetch", describeFetch(text.Bytes(v.Fetch), v.Delta))
		for _, id := range v.Replaces {
			p.field("Replaces", fmt.Sprintf("deployment %d", id))
		}
		if len(v.HeldBack) == 0 {
			p.field("Held back", "nothing")
		}
		for _, c := range v.HeldBack {
			p.field("Held back", text.Line(c.String())+": this node's version would stay")
		}
		p.inUse("In use", v.InUse)
	}
	return p.String()
}

func change(from, to string) string {
	if from == to {
		return text.Line(from) + " (no change)"
	}
	return text.Line(from + " -> " + to)
}

// Image shows an image that can boot.
func Image(about image.Info, system *image.System) string {
	var p page
	p.field("Image", text.Line(about.Name))
	p.field("Bootable", "yes")
	p.field("System", text.Line(system.Name))
	p.field("Version", text.Line(system.Version))
	p.field("Kernel", text.Line(system.Kernel.Version))
	p.field("Platform", text.Line(about.Platform))
	p.field("Size", fmt.Sprintf("%s in %d layers, %s unpacked", text.Bytes(about.Size), about.Layers, text.Bytes(system.Size)))
	p.field("Signed", signature(about.Signers))
	if system.SELinuxEnforcing {
		p.field("SELinux", "enforcing")
	}
	if system.Family != "" {
		p.field("Family", system.Family)
	}
	if len(system.KernelArgs) > 0 {
		p.field("Arguments", text.Line(strings.Join(system.KernelArgs, " ")))
	}
	// Keep the digest on one line, so that it can be copied.
	p.WriteString("Digest: " + text.Line(about.Digest) + "\n")
	return p.String()
}

// Verdicts shows how deployments compare with their indexes.
func Verdicts(verdicts []api.Verdict) string {
	var p page
	for _, v := range verdicts {
		verdict := "DAMAGED"
		if v.OK {
			verdict = "ok"
		}
		p.line("", fmt.Sprintf("Deployment %d: %s, %s", v.ID, text.Line(v.Version), verdict))
		if v.Error != "" {
			p.line("  ", v.Error)
		}
		for _, d := range v.Differences {
			what := "/" + strings.TrimPrefix(d.Path, "/")
			if d.Detail != "" {
				what += " (" + d.Detail + ")"
			}
			p.line(fmt.Sprintf("  %-9s", d.Kind), text.Line(what))
		}
	}
	return p.String()
}

// Findings shows doctor's checks.
func Findings(findings []api.Finding) string {
	var p page
	longest := 0
	for _, f := range findings {
		longest = max(longest, len(f.Check))
	}
	for _, f := range findings {
		level := map[api.Level]string{api.OK: "ok", api.Warning: "warning", api.Fault: "FAULT"}[f.Level]
		head := fmt.Sprintf("%-8s%-*s ", level, longest, f.Check)
		p.line(head, f.Message)
		if f.Remedy != "" {
			p.line(fmt.Sprintf("%*s", len(head), "remedy: "), f.Remedy)
		}
	}
	return p.String()
}
