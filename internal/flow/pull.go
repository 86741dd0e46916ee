package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// pull is one image on its way to becoming a deployment.
type pull struct {
	*session
	Request
	config config.Config
	image  *image.Image
	// info is filled in as the image becomes known.
	info deployment.Info
	// space is the store's, or that of the one that an installation will make.
	space store.Space
	// data is empty until an installation has made it.
	data persist.Dir
	// inUse is the deployment whose /etc the new one takes over.
	inUse int
	// displaced lists what must go before the new one fits.
	displaced []*state.Deployment
	// shared lists the shared directories, once the tree is known.
	shared []deployment.Persistent
	// spool, if set, keeps the downloads.
	spool    string
	examined bool
	bytes    *api.Bytes
}

// resolve looks the tag up, once, and verifies the signature.
func resolve(ctx context.Context, s *session, request Request) (*pull, error) {
	c, etc, err := s.config()
	if err = cmp.Or(err, persist.TrustLocked(c)); err != nil {
		return nil, err
	}
	inUse := s.InUse().Info
	if request, err = nameImage(ctx, request, c, inUse); err != nil {
		return nil, err
	}
	// A setting that is not mentioned stays as it is: a lost file must not cost
	// the node its console, or hide its data.
	if c.KernelArgs == nil {
		c.KernelArgs = inUse.KernelArgs
	}
	if c.Persist == nil {
		c.Persist = inUse.Persist
	}
	data, err := s.disk.Data()
	if err != nil {
		return nil, err
	}
	p, err := openImage(ctx, s, request, c, etc)
	if err != nil {
		return nil, err
	}
	p.space, p.data, p.info.Parent, p.inUse = s.store, data, s.Current().Info.ID, inUse.ID
	p.info.Defaults = inUse.Defaults
	if err := p.verifyUnderEarlierSettings(ctx); err != nil {
		return nil, errors.Join(err, p.image.Close())
	}
	return p, nil
}

// nameImage completes a request that names no image.
func nameImage(ctx context.Context, request Request, c config.Config, inUse deployment.Info) (_ Request, err error) {
	if request.Image == "" && request.Reinstall {
		request.Image, request.Name = inUse.Pinned, inUse.Image
	}
	if request.Image == "" {
		request.Image, err = new(channel.Reader).Tracked(ctx, c, ImageOptions(c), channel.Running{Image: inUse.Image, Version: inUse.Version})
	}
	if request.Image == "" && err == nil {
		err = fault.Usage.Errorf("no-image", "no image is tracked: name one, or set image in /etc/osupgrade/config.yaml")
	}
	return request, err
}

// openImage takes the directory that stands for the node's /etc, if one does.
func openImage(ctx context.Context, s *session, request Request, c config.Config, etc string) (*pull, error) {
	if err := errors.Join(deployment.CheckKernelArgs(c.KernelArgs), deployment.CheckBinary(s.node.Binary)); err != nil {
		return nil, err
	}
	img, err := verifyImage(ctx, request.Image, c, etc)
	if err != nil {
		return nil, err
	}
	about := img.Info()
	WarnUnsigned(about)
	return &pull{session: s, Request: request, config: c, image: img, info: deployment.Info{
		Format: record.Format, Image: cmp.Or(request.Name, about.Name), Repository: about.Repository,
		Digest: about.Digest, ConfigDigest: about.ConfigDigest, Resolved: about.Resolved, Pinned: about.Pinned, Signers: about.Signers,
		KernelArgs: c.KernelArgs, Persist: c.Persist,
	}}, nil
}

func verifyImage(ctx context.Context, name string, c config.Config, etc string) (*image.Image, error) {
	o := ImageOptions(c)
	o.Trust.Etc = etc
	return image.Open(ctx, name, o)
}

// verifyUnderEarlierSettings holds an image that nothing has verified to the
// trust settings of each /etc that the node has used and not carried on. Damage
// must not turn signatures off by putting the node back on an older /etc.
func (p *pull) verifyUnderEarlierSettings(ctx context.Context) error {
	if len(p.info.Signers) > 0 {
		return nil
	}
	names, err := p.data.Earlier(&p.State)
	for _, name := range names {
		if err := p.verifyUnder(ctx, filepath.Join(string(p.data), name)); err != nil {
			return fmt.Errorf("under the settings in %s on the data partition, which this node used before: %w; name settings with --config, or see osupgrade doctor", name, err)
		}
	}
	return err
}

func (p *pull) verifyUnder(ctx context.Context, etc string) error {
	earlier, err := p.node.Config(etc)
	if err != nil {
		return err
	}
	c := p.config
	c.Trust = earlier.Trust
	img, err := verifyImage(ctx, p.info.Pinned, c, etc)
	if err != nil {
		return err
	}
	return img.Close()
}

// options lets the pull take what it can from the deployments that stay, the parent first.
func (p *pull) options() image.ExtractOptions {
	o := ExtractOptions(p.config, p.node.Progress)
	o.Gentle, o.Skip, o.Portable, o.Spool = p.Gentle, deployment.Skip, true, p.spool
	for _, d := range p.Deployments {
		if root, err := p.store.Root(d.Place); err == nil && !slices.Contains(p.displaced, d) {
			at := len(o.Local)
			if d.Info.ID == p.info.Parent {
				at = 0
			}
			o.Local = slices.Insert(o.Local, at, image.Local{Root: root, Index: filepath.Join(root, deployment.Index)})
		}
	}
	return o
}
