package flow

import (
	"context"
	"errors"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
)

// checkRecords refuses an image that has failed here, or that an automatic
// request has had refused before.
func checkRecords(s *session, info deployment.Info, r Request) error {
	if r.Retry {
		return nil
	}
	// Records that could not be read are not known to be empty.
	if err := mayOverwrite(errors.Join(s.faults...), s.faults); err != nil {
		return err
	}
	err := checkBlocked(s, info, r)
	if err == nil && r.Trigger.automatic() && !r.AllowDowngrade {
		return s.Refused(info, s.bootCode.Firmware())
	}
	return err
}

// noteRefusal records the error if it is a refusal, and returns it.
func noteRefusal(s *session, info deployment.Info, data persist.Dir, err error) error {
	kind, code := fault.Of(err)
	if kind != fault.Refused {
		return err
	}
	s.Refuse(info, s.bootCode.Firmware(), code, err.Error())
	return errors.Join(err, s.saveRecords(), os.RemoveAll(data.Spool()))
}

// RepeatRefusal returns the error with which the node has refused the image whose tag resolved to that
// digest, if an upgrade is certain to refuse it again. It reads only the node's records.
func (n *Node) RepeatRefusal(ctx context.Context, resolved string, allowDowngrade bool) error {
	return do(ctx, n, machine.ReadRecords, func(s *session) error {
		current := s.Current().Info
		if current.Resolved == resolved {
			return nil // the upgrade may find that there is nothing to do
		}
		return s.RefusedDigest(resolved, current.ID, allowDowngrade)
	})
}
