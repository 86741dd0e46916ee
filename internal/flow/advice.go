package flow

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// checkBlocked refuses an image that has failed here, and names the command that tries it again.
func checkBlocked(s *session, info deployment.Info, r Request) error {
	err := s.Blocked(info, r.Trigger.automatic())
	if err == nil {
		return nil
	}
	command := "osupgrade upgrade " + text.Shell(info.Image) + " --retry"
	switch {
	case s.Current().Old():
		command = "osupgrade adopt " + text.Shell(info.Image) + adoptFlags(r.adoptOptions) + " --retry"
	case r.Trigger == Agent, r.Image == "" && !r.Reinstall:
		// To name the image would pause tracking.
		command = "osupgrade upgrade --retry"
	}
	return fmt.Errorf("%w; use a fixed image, or give this one another trial with %s", err, command)
}

func adoptFlags(w adopted.Options) (flags string) {
	for _, dir := range w.Share {
		flags += " --share " + text.Shell(dir)
	}
	for _, path := range w.Carry {
		flags += " --carry " + text.Shell(path)
	}
	return flags
}

var onlyOnANode = regexp.MustCompile(`(, or run )?osupgrade (upgrade|repair|prune|rollback|restore|confirm)\b`)

// usableRemedies replaces those that an adopted machine's old system would refuse, while that runs.
func usableRemedies(s *session, findings []api.Finding) []api.Finding {
	if s.node.Offline() || !s.Current().Old() {
		return findings
	}
	for i, f := range findings {
		at := onlyOnANode.FindStringIndex(f.Remedy)
		switch {
		case at == nil:
		case strings.HasPrefix(f.Remedy[at[0]:], ","):
			findings[i].Remedy = f.Remedy[:at[0]]
		default:
			findings[i].Remedy = "adopt the machine again, which writes osupgrade's files anew: osupgrade adopt IMAGE"
		}
	}
	return findings
}
