package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Check says whether an upgrade to the named image, or for "" the tracked one, has something to do.
// It reads no layer, and on a running system only the records. If the node has
// refused the image or seen it fail, the answer comes beside that error.
func (n *Node) Check(ctx context.Context, name string) (api.Check, error) {
	return with(ctx, n, machine.ReadRecords, func(s *session) (_ api.Check, err error) {
		if err := s.CheckIsNode(); err != nil {
			return api.Check{}, err
		}
		request := Request{Image: name, onlyLooks: true}
		c, err := resolve(ctx, s, request)
		if err != nil {
			return api.Check{}, err
		}
		defer func() { err = errors.Join(err, c.image.Close()) }()
		return describeOffer(ctx, s, c, request)
	})
}

// describeOffer says what the image would mean for the node.
func describeOffer(ctx context.Context, s *session, c *candidate, request Request) (offer api.Check, err error) {
	about, current := c.image.Info(), s.Current()
	offer = api.Check{
		Image: c.info.Image, Digest: about.Digest, FromVersion: current.Info.Version,
		Signed: len(about.Signers) > 0, Signers: notNil(about.Signers), Size: about.Size,
	}
	offer.Version, offer.VersionFrom = announcedVersion(s, c)
	name := cmp.Or(offer.Version, offer.Image)
	if s.Runs(c.info) && current.Failure == nil {
		r := upToDate(current)
		offer.Outcome, offer.Reason, offer.Message = r.Outcome, r.Reason, r.Message
		return offer, nil
	}
	if offer.Fetch, offer.FetchAtMost, err = forecastFetch(ctx, s, c.image); err != nil {
		return api.Check{}, err
	}
	// An upgrade stages it again if it has turned out to be damaged, or its ids to clash with the node's.
	if d := s.StagedAs(c.info); d != nil {
		offer.Fetch = 0
		offer.Available, offer.Outcome, offer.Deployment = true, api.Available, d.Info.ID
		offer.Reason, offer.Message = string(reason.Pending), d.String()+" is here already, and has yet to boot: see osupgrade status"
		return offer, nil
	}
	offer.Delta = c.image.HasDelta()
	if err := cmp.Or(checkPlatform(c), checkBlocked(s, c.info, request), s.Refused(c.info, s.bootCode.Firmware())); err != nil {
		_, code := fault.Of(err)
		offer.Outcome, offer.Reason, offer.Message = api.Refused, string(code), err.Error()
		return offer, err
	}
	offer.Available, offer.Outcome = true, api.Available
	switch {
	case current.Info.Digest != offer.Digest:
		offer.Reason, offer.Message = string(reason.NewImage), fmt.Sprintf("%s is available, and the node has %s", name, current)
	case current.Damaged() != nil:
		offer.Reason, offer.Message = string(reason.Damaged), fmt.Sprintf("an upgrade would write a fresh copy, since %v", current.Damaged())
	default:
		offer.Reason, offer.Message = string(reason.NewSettings), fmt.Sprintf("an upgrade would give %s the changed kernelArgs or persist", current)
	}
	if offer.VersionFrom != "tag" && version.Older(offer.Version, offer.FromVersion) {
		offer.Message += "; that looks like a downgrade, which needs --allow-downgrade"
	}
	return offer, nil
}

// announcedVersion is the best that is known without the image's os-release.
func announcedVersion(s *session, c *candidate) (version, source string) {
	switch about, known := c.image.Info(), s.VersionOf(c.info); {
	case known != "":
		return known, "node"
	case about.Version != "":
		return about.Version, "label"
	case about.Tag != "":
		return about.Tag, "tag"
	}
	return "", ""
}

func checkPlatform(c *candidate) error {
	built := c.image.Info().Platform
	if arch, _ := strings.CutPrefix(built, "linux/"); arch != c.info.Arch {
		return fault.Refused.Errorf(reason.WrongPlatform, "%s is built for %q, not for linux/%s: use the image for this platform", c.info.Image, built, c.info.Arch)
	}
	return nil
}

// forecastFetch expects the layers that the current system's image lacks, which any user may read.
// Where that is damaged, all layers count.
func forecastFetch(ctx context.Context, s *session, img *image.Image) (expected, most int64, err error) {
	var config []byte
	if root := s.currentRoot(); root != "" {
		if config, err = deployment.ImageConfig(root); fault.IsIO(err) {
			return 0, 0, err
		}
	}
	data, err := s.openData()
	if err != nil {
		return 0, 0, err
	}
	var others []string
	for _, d := range s.Deployments {
		others = append(others, d.Info.ConfigDigest)
	}
	img.SurveyDeltas(ctx, config, others)
	return img.BytesToFetchAfter(config), img.MostToFetch(data.Spool()), context.Cause(ctx)
}
