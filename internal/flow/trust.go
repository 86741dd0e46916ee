package flow

import (
	"cmp"
	"errors"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/sysroot"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/trust"
)

// withOwnTrustFiles makes settings that were read from etc mean the node's own /usr, and not this machine's.
func withOwnTrustFiles(s *session, settings config.Config, etc string) (config.Config, error) {
	if etc == "" {
		return settings, nil
	}
	return settings.TrustIn(sysroot.System{Etc: etc, Root: rootForTrust(s)})
}

// rootForTrust is the tree in use. If that is lost it is any other, so that damage never turns a policy off.
func rootForTrust(s *session) string {
	if !s.node.Offline() || s.store == nil {
		return s.currentRoot()
	}
	for _, d := range slices.Concat([]*state.Deployment{s.InUse()}, s.Deployments) {
		if root, err := s.store.Root(d.Place); err == nil {
			if _, err := deployment.Read(root); err == nil {
				return root
			}
		}
	}
	return s.rootOf(s.Current())
}

// noteUnopened adds an image that was refused before it could be opened, as for its signature,
// to the history. The next attempt checks it again, since it may be signed meanwhile.
func noteUnopened(s *session, request Request, err error) error {
	kind, reason := fault.Of(err)
	if kind != fault.Refused || request.onlyLooks || request.DryRun {
		return err
	}
	var refused digest.Digest
	if r, ok := errors.AsType[*trust.Refusal](err); ok {
		refused = r.Digest
	}
	s.LogRefusal(deployment.Info{Image: cmp.Or(request.Name, request.Image), Digest: refused.String()}, reason, err.Error())
	warn("the refusal is not in the history", s.saveRecords())
	return err
}
