package image

import (
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/judge"
)

const maxSigner = 1024

// checkLengths limits the text that a node records on its small boot partition.
func (i Info) checkLengths() error {
	check := func(what, value string, limit int) error {
		if len(value) <= limit {
			return nil
		}
		return fault.Refused.Errorf(reason.Limit, "the image's %s has %d bytes, past the limit of %d: shorten it", what, len(value), limit)
	}
	for _, signer := range i.Signers {
		if err := check("signer's name", signer, maxSigner); err != nil {
			return err
		}
	}
	if err := check("tag", i.Tag, judge.MaxLabel); err != nil {
		return err
	}
	return check("version label", i.Version, judge.MaxLabel)
}
