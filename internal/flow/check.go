package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Check says whether an upgrade to the image, or for "" the tracked one, has something to do.
// It reads no layer, and on a running system only the records. If the node has
// refused the image or seen it fail, the answer comes beside that error.
func (n *Node) Check(ctx context.Context, image string) (api.Check, error) {
	return with(ctx, n, machine.ReadRecords, func(s *session) (_ api.Check, err error) {
		if s.Current().Old() {
			return api.Check{}, s.CanUpgrade(false)
		}
		p, err := resolve(ctx, s, Request{Image: image, onlyLooks: true})
		if err != nil {
			return api.Check{}, err
		}
		defer func() { err = errors.Join(err, p.image.Close()) }()
		return p.check(ctx)
	})
}

func (p *pull) check(ctx context.Context) (c api.Check, err error) {
	about, current := p.image.Info(), p.Current()
	c = api.Check{
		Image: p.info.Image, Digest: about.Digest, FromVersion: current.Info.Version,
		Signed: len(about.Signers) > 0, Signers: notNil(about.Signers), Size: about.Size,
	}
	c.Version, c.VersionFrom = p.announcedVersion()
	name := cmp.Or(c.Version, c.Image)
	if p.Runs(p.info) && current.Failure == nil {
		r := upToDate(current)
		c.Outcome, c.Reason, c.Message = r.Outcome, r.Reason, r.Message
		return c, nil
	}
	if d := p.StagedAs(p.info); d != nil {
		c.Available, c.Outcome, c.Deployment = true, api.Available, d.Info.ID
		c.Reason, c.Message = "pending", d.String()+" is here already, and has yet to boot: see osupgrade status"
		return c, nil
	}
	if c.Fetch, err = p.mostToFetch(ctx); err != nil {
		return api.Check{}, err
	}
	c.Delta = p.image.HasDelta()
	if err := cmp.Or(p.checkPlatform(), p.Blocked(p.info, false), p.Refused(p.info)); err != nil {
		_, reason := fault.Of(err)
		c.Outcome, c.Reason, c.Message = "refused", reason, err.Error()
		return c, err
	}
	c.Available, c.Outcome = true, api.Available
	switch {
	case current.Info.Digest != c.Digest:
		c.Reason, c.Message = "new-image", fmt.Sprintf("%s is available, and the node has %s", name, current)
	case current.Damaged() != nil:
		c.Reason, c.Message = "damaged", fmt.Sprintf("an upgrade would write a fresh copy, since %v", current.Damaged())
	default:
		c.Reason, c.Message = "new-settings", fmt.Sprintf("an upgrade would give %s the changed kernelArgs or persist", current)
	}
	if c.VersionFrom != "tag" && version.Older(c.Version, c.FromVersion) {
		c.Message += "; that looks like a downgrade, which needs --allow-downgrade"
	}
	return c, nil
}

// announcedVersion is the best that is known without the image's os-release.
func (p *pull) announcedVersion() (version, source string) {
	switch about, known := p.image.Info(), p.VersionOf(p.info); {
	case known != "":
		return known, "node"
	case about.Version != "":
		return about.Version, "label"
	case about.Tag != "":
		return about.Tag, "tag"
	}
	return "", ""
}

func (p *pull) checkPlatform() error {
	built := p.image.Info().Platform
	if arch, _ := strings.CutPrefix(built, "linux/"); arch != p.info.Arch {
		return fault.Refused.Errorf("wrong-platform", "%s is built for %q, not for linux/%s: use the image for this platform", p.info.Image, built, p.info.Arch)
	}
	return nil
}

// mostToFetch goes by the layers of the current system's image, which any user may read.
// Where that is damaged, all layers count.
func (p *pull) mostToFetch(ctx context.Context) (_ int64, err error) {
	var config []byte
	if root := cmp.Or(p.node.Machine.RunningRoot(), p.rootOf(p.Current())); root != "" {
		if config, err = deployment.ImageConfig(root); fault.IsIO(err) {
			return 0, err
		}
	}
	p.image.FindDeltas(ctx, config)
	return p.image.BytesToFetchAfter(config), context.Cause(ctx)
}
