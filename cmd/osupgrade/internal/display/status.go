package display

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Status shows a node.
func Status(s api.Status) string {
	var p page
	name := func(id int) string {
		d := s.Find(id)
		if d.Old {
			return "the old system, " + text.Line(d.Version)
		}
		return fmt.Sprintf("%s (deployment %d, %s)", cmp.Or(text.Line(d.Version), "no version"), id, d.State)
	}
	if s.Booted != nil {
		p.field("Booted", name(*s.Booted))
	}
	p.field("Next boot", name(s.Next))
	p.field("Trial", lastTrial(s))
	p.field("Layout", string(s.Layout))
	p.field("Tracking", s.Tracking.Image)
	// An adopted machine's old system tracks no image.
	if s.Tracking.Paused && (s.Booted == nil || !s.Find(*s.Booted).Old) {
		why := map[string]string{api.PausedByRollback: "a rollback", api.PausedByImage: "an upgrade to a named image", api.PausedByMenu: "a choice in GRUB's menu"}[s.Tracking.Reason]
		p.field("Paused", fmt.Sprintf("tracking is paused since %s, by %s. To resume: osupgrade upgrade", when(s.Tracking.Since), cmp.Or(why, s.Tracking.Reason)))
	}
	p.staging(s.Staging)
	for _, w := range s.Waiting {
		p.field("Waiting", fmt.Sprintf("for %s, since %s", w.For, when(w.Since)))
	}
	if s.Degraded != "" {
		p.field("DEGRADED", "/etc and /var are in memory, and changes are lost at reboot: "+s.Degraded)
	}
	if s.Reset != nil {
		p.field("RESET", map[api.State]string{
			api.StateStaged: "the next boot starts afresh. To cancel that: osupgrade reset --cancel",
			api.StateTrial:  "the fresh state is on trial, and the old one is deleted once it is healthy",
			api.StateFailed: "it was abandoned, and the next boot has the old state",
		}[s.Reset.State])
	}
	if s.UsrOverlay {
		p.field("Overlay", "/usr is writable, and what is changed there is lost at the next boot")
	}
	for _, fault := range s.Faults {
		p.field("Fault", fault)
	}
	for _, aside := range s.SetAside {
		what := aside.Describe()
		if aside.Paths > 0 {
			what += fmt.Sprintf(" (paths: %d)", aside.Paths)
		}
		p.field("Set aside", fmt.Sprintf("%s, in %s on the data partition: see osupgrade doctor", what, aside.Path))
	}
	for _, d := range s.Deployments {
		p.deployment(d)
	}
	if len(s.Quarantine) > 0 {
		p.line("", "\nQuarantined (--retry overrides):")
	}
	for _, q := range s.Quarantine[max(0, len(s.Quarantine)-5):] {
		p.line("  ", fmt.Sprintf("%s  %s  %s", text.Line(q.Version), q.Reason, short(q.Digest)))
	}
	return p.String()
}

// lastTrial is shown on an adopted machine's old system. It says what happened to the newest image.
func lastTrial(s api.Status) string {
	if s.Booted == nil || !s.Find(*s.Booted).Old {
		return ""
	}
	switch d := s.Deployments[0]; {
	case d.Old:
		return "there is no image yet: run osupgrade adopt IMAGE"
	case d.State == api.StateFailed:
		return fmt.Sprintf("%s failed: %s. See osupgrade history", text.Line(d.Version), d.Message)
	case d.State == api.StateGood:
		return text.Line(d.Version) + " was confirmed"
	case d.State == api.StateTrial:
		return text.Line(d.Version) + " is tried at the next boot"
	default:
		return text.Line(d.Version) + " was not armed: run osupgrade adopt " + text.Line(text.Shell(d.Image))
	}
}

func (p *page) deployment(d api.Deployment) {
	if d.Old {
		p.line("", fmt.Sprintf("\nDeployment %d: the old system, %s, the last fallback", d.ID, text.Line(d.Version)))
		p.field("  DAMAGED", d.Damage)
		return
	}
	phase := string(d.State)
	if d.TriesLeft != nil {
		phase += fmt.Sprintf(", tries left: %d", *d.TriesLeft)
	} else if d.Reason != "" {
		phase += fmt.Sprintf(" (%s)", d.Reason)
	}
	p.line("", fmt.Sprintf("\nDeployment %d: %s, %s", d.ID, cmp.Or(text.Line(d.Version), "no version"), phase))
	p.field("  Why", d.Message)
	p.field("  DAMAGED", d.Damage)
	p.field("  Image", text.Line(d.Image))
	// People copy the digest, so it gets a line of its own. There is no room for a label.
	if d.Digest != "" {
		p.line("  ", d.Digest)
	}
	p.field("  Family", text.Line(d.Family))
	p.field("  Kernel", text.Line(d.Kernel))
	p.field("  Changes", d.Summary)
	p.field("  Signed", signature(d.Signers))
	if count := max(d.HeldBack, len(d.Conflicts)); count > 0 {
		held := fmt.Sprintf("%d paths are held back: see osupgrade diff --local", count)
		if len(d.Conflicts) > 0 {
			held += ". In /etc: " + text.Line(strings.Join(d.Conflicts, ", "))
		}
		p.field("  Held", held)
	}
	p.inUse("  In use", d.InUse)
}
