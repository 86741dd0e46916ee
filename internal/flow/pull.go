package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/internal/unpack/selinux"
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
	// hardware is that of the node, and binary the osupgrade for it, or "" if there is none at hand.
	hardware machine.Hardware
	binary   string
	// policy is the image's, if its files are to be labelled.
	policy *selinux.Policy
	// checkLoader is set by an installation.
	checkLoader func(fs.FS) error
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
	// files is what the deployment will hold, once the image is examined.
	files footprint.Files
	// bytes and summary say what writing it has cost, and what it changes.
	bytes   *api.Bytes
	summary string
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
	p, err := openImage(ctx, s, request, c, etc, s.disk.Hardware(), inUse.VariantAt(s.rootOf(s.InUse())))
	if err != nil {
		return nil, err
	}
	p.space, p.data, p.info.Parent, p.inUse = s.store, data, s.Current().Info.ID, inUse.ID
	p.info.Defaults, p.info.Adopted = inUse.Defaults, s.adoption != nil
	// A disk for another architecture keeps the osupgrade that it has.
	if root := p.rootInUse(); p.binary == "" && root != "" {
		p.binary = filepath.Join(root, deployment.Binary)
	}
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

// openImage takes the directory that stands for the node's /etc, if one does, and the
// processor's variant that the node keeps to.
func openImage(ctx context.Context, s *session, request Request, c config.Config, etc string, hardware machine.Hardware, variant string) (*pull, error) {
	p := &pull{session: s, Request: request, config: c, hardware: hardware, binary: s.node.Binary}
	p.info = deployment.Info{Format: record.Format, Arch: hardware.Arch, Variant: variant, KernelArgs: c.KernelArgs, Persist: c.Persist}
	err := p.info.CheckBinary(p.binary)
	if deployment.IsForeign(err) || request.onlyLooks {
		p.binary, err = "", nil
	}
	if err := errors.Join(deployment.CheckKernelArgs(c.KernelArgs), err); err != nil {
		return nil, err
	}
	if p.image, err = p.verifyImage(ctx, request.Image, c, etc); err != nil {
		return nil, err
	}
	about, i := p.image.Info(), &p.info
	WarnUnsigned(about)
	i.Image, i.Repository, i.Variant = cmp.Or(request.Name, about.Name), about.Repository, platform.Higher(variant, about.Variant)
	i.Digest, i.ConfigDigest, i.Resolved, i.Pinned, i.Signers = about.Digest, about.ConfigDigest, about.Resolved, about.Pinned, about.Signers
	return p, nil
}

func (p *pull) verifyImage(ctx context.Context, name string, c config.Config, etc string) (*image.Image, error) {
	o := ImageOptions(c)
	o.Trust.Etc, o.Arch, o.Variant, o.MaxVariant = etc, p.info.Arch, p.info.Variant, p.hardware.MaxVariant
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
	if p.onlyLooks && errors.Is(err, fs.ErrPermission) {
		return nil // the upgrade itself will ask
	}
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
	img, err := p.verifyImage(ctx, p.info.Pinned, c, etc)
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
		if root, err := p.store.Root(d.Place); err == nil && !d.Old() && !slices.Contains(p.displaced, d) {
			at := len(o.Local)
			if d.Info.ID == p.info.Parent {
				at = 0
			}
			o.Local = slices.Insert(o.Local, at, image.Local{Root: root, Index: filepath.Join(root, deployment.Index)})
		}
	}
	return o
}

// findDeltas looks for deltas from the deployments that stay.
func (p *pull) findDeltas(ctx context.Context) {
	var configs [][]byte
	for _, local := range p.options().Local {
		if config, err := deployment.ImageConfig(local.Root); err == nil {
			configs = append(configs, config)
		}
	}
	p.image.FindDeltas(ctx, configs...)
}
