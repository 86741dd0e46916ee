package flow

import (
	"context"
	"regexp"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// The flow's special cases for an adopted machine's old system. Adopting a machine is
// in adopt.go, and undoing or finishing that in unadopt.go.

// findOldSystem adds to what a scan has found in the store.
func findOldSystem(s *session) []state.Found {
	if s.oldSystem == nil {
		return nil
	}
	return []state.Found{{Place: state.OldPlace, Info: deployment.Info{Format: record.Format, ID: state.OldID, Version: s.oldSystem.Name}}}
}

// checkSystemBoots notes whether a deployment or the old system would boot.
func checkSystemBoots(ctx context.Context, s *session, system *state.Deployment, withInit bool) {
	if system == s.Old && s.oldSystem != nil {
		system.Note(s.oldSystem.Check())
	} else {
		check(ctx, s, system, withInit)
	}
}

// etcOfOldSystem gives the old system's /etc, if that is the one in use.
func etcOfOldSystem(s *session) (dir string, inUse bool) {
	if s.oldSystem == nil || s.InUse() != s.Old {
		return "", false
	}
	return s.oldSystem.Etc, true
}

// describeOldSystem gives status its entry, which is listed after the deployments.
func describeOldSystem(s *state.State) []api.Deployment {
	if s.Old == nil {
		return nil
	}
	entry := describe(s, s.Old)
	entry.Old = true
	return []api.Deployment{entry}
}

var onlyOnANode = regexp.MustCompile(`(, or run )?osupgrade (upgrade|repair|prune|rollback|restore|confirm)\b`)

// usableRemedies replaces those that an adopted machine's old system would refuse, while that runs.
func usableRemedies(s *session, findings []api.Finding) []api.Finding {
	if s.node.Offline() || s.Current() != s.Old {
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
