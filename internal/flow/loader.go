package flow

import (
	"cmp"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// keptRoots lists the deployments that must go on booting, the one in use first. It is
// empty if that one cannot be read.
func (s *session) keptRoots() []string {
	if len(s.Deployments) == 0 || s.rootOf(s.InUse()) == "" {
		return nil
	}
	roots := []string{s.rootOf(s.InUse())}
	for _, d := range s.Deployments {
		if root := s.rootOf(d); root != "" && d != s.InUse() && s.Phase(d) != state.Failed {
			roots = append(roots, root)
		}
	}
	return roots
}

// updateLoader takes a newer boot loader only from a confirmed deployment, since a fallback cannot
// undo that. If the update fails, doctor reports it, and the next call tries again.
func (s *session) updateLoader() []string {
	if s.Phase(s.InUse()) != state.Good {
		return nil
	}
	actions, err := s.bootCode.Update(s.keptRoots())
	warn("the boot loader stays as it is", err)
	for _, action := range actions {
		logrus.Info(action)
	}
	return actions
}

// reviewLoader also judges the loader of the pending deployment, if there is one.
func reviewLoader(s *session) []api.Finding {
	return s.repairer.Loader.Review(s.rootOf(cmp.Or(s.Pending(), s.InUse())), s.keptRoots())
}
