package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// pull is one image on its way to becoming a deployment.
type pull struct {
	*hold
	Request
	config config.Config
	image  *image.Image
	// info is filled in as the image becomes known.
	info  deployment.Info
	bytes *Bytes
	// planned stands for the store of a disk that is not yet partitioned.
	planned *destination
	// scratchSpool keeps the downloads of a dry run.
	scratchSpool string
	// inUse is the deployment whose /etc the new one takes over.
	inUse    int
	examined bool
}

// resolve looks the tag up, once, and verifies the signature.
func (h *hold) resolve(ctx context.Context, request Request) (*pull, error) {
	c, err := h.config()
	if err != nil {
		return nil, err
	}
	if err := trustLocked(c); err != nil {
		return nil, err
	}
	current := h.InUse().Info
	if request.Image == "" && request.Reinstall {
		request.Image, request.Name = current.Pinned, current.Image
	}
	if request.Image == "" {
		running := channel.Running{Image: current.Image, Version: current.Version}
		if request.Image, err = new(channel.Reader).Tracked(ctx, c, ImageOptions(c), running); err != nil {
			return nil, err
		}
	}
	if request.Image == "" {
		return nil, fault.Usage.Errorf("no-image", "no image is tracked: name one, or set image in /etc/osupgrade/config.yaml")
	}
	// A setting that is not mentioned stays as it is: a lost file must not cost
	// the node its console, or hide its data.
	if c.KernelArgs == nil {
		c.KernelArgs = current.KernelArgs
	}
	if c.Persist == nil {
		c.Persist = current.Persist
	}
	p, err := openPull(ctx, request, c, h.etc())
	if err != nil {
		return nil, err
	}
	p.hold, p.info.Parent, p.inUse = h, h.Current().Info.ID, current.ID
	if err := p.askEarlierSettings(ctx); err != nil {
		return nil, errors.Join(err, p.image.Close())
	}
	return p, nil
}

// askEarlierSettings holds an image that nothing has verified to the trust
// settings of each /etc that the node has used and not carried on. Damage must
// not turn signatures off by putting the node back on an older /etc.
func (p *pull) askEarlierSettings(ctx context.Context) error {
	if len(p.info.Signers) > 0 {
		return nil
	}
	etcs, err := p.earlierEtcs()
	if err != nil {
		return err
	}
	for _, etc := range etcs {
		if err := p.verifyUnder(ctx, etc); err != nil {
			return fmt.Errorf("under the settings in %s on the data partition, which this node used before: %w; name settings with --config, or see osupgrade doctor",
				strings.TrimPrefix(etc, filepath.Clean(string(p.data))), err)
		}
	}
	return nil
}

func (p *pull) verifyUnder(ctx context.Context, etc string) error {
	earlier, err := p.node.config(etc)
	if err != nil {
		return err
	}
	c := p.config
	c.Trust = earlier.Trust
	o := ImageOptions(c)
	o.Trust.Etc = etc
	img, err := image.Open(ctx, p.info.Pinned, o)
	if err != nil {
		return err
	}
	return img.Close()
}

// openPull takes the directory that stands for the node's /etc, if one does.
func openPull(ctx context.Context, request Request, c config.Config, etc string) (*pull, error) {
	if err := errors.Join(deployment.CheckKernelArgs(c.KernelArgs), deployment.CheckSelf()); err != nil {
		return nil, err
	}
	o := ImageOptions(c)
	o.Trust.Etc = etc
	img, err := image.Open(ctx, request.Image, o)
	if err != nil {
		return nil, err
	}
	about := img.Info()
	if len(about.Signers) == 0 {
		logrus.Warn(Unsigned(about))
	}
	return &pull{Request: request, config: c, image: img, info: deployment.Info{
		Format: record.Format, Image: cmp.Or(request.Name, about.Name), Repository: about.Repository,
		Digest: about.Digest, ConfigDigest: about.ConfigDigest, Resolved: about.Resolved, Pinned: about.Pinned, Signers: about.Signers,
		KernelArgs: c.KernelArgs, Persist: c.Persist,
	}}, nil
}

// learn notes what only the image's files tell.
func (p *pull) learn(system *image.System) {
	p.info.OS, p.info.Version, p.info.VersionFromTag = system.ID, system.Version, system.VersionFromTag
	p.info.Kernel, p.info.Init = system.Kernel.Version, system.Init
}

// options lets the pull take what it can from the deployments on the disk, the
// parent first.
func (p *pull) options() image.ExtractOptions {
	o := ExtractOptions(p.config, p.node.Progress)
	o.Gentle, o.Skip, o.Portable = p.Gentle, deployment.Skip, true
	if p.writes() && p.info.Parent != 0 && p.mountData() == nil {
		o.Spool = p.data.Spool()
	}
	for _, d := range p.Deployments {
		// What must make room on A/B is gone by the time that it would be read.
		if root, err := p.store.Root(d.Place); err == nil && !slices.Contains(p.displaced(), d) {
			at := len(o.Local)
			if d.Info.ID == p.info.Parent {
				at = 0
			}
			o.Local = slices.Insert(o.Local, at, image.Local{Root: root, Index: filepath.Join(root, deployment.Index)})
		}
	}
	return o
}
