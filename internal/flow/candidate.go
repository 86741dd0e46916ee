package flow

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// candidate is an open, verified image, with a description of the deployment that it would become.
// It neither reads nor changes a node.
type candidate struct {
	image    *image.Image
	settings config.Config
	progress func(image.Progress)
	// info is filled in as the image becomes known.
	info deployment.Info
	// hardware is that of the node, and binary the osupgrade for it, or "" if none is available.
	hardware machine.Hardware
	binary   string

	// takeTree sets these. policy is the image's SELinux policy, if its files
	// are to be labelled, and shared lists the shared directories.
	policy *selinux.Policy
	shared []deployment.Persistent
}

// openImage opens an image and verifies its signature. etc, unless empty, is read in place of /etc.
// variant is the processor variant that the node has used so far, such as v3.
func openImage(ctx context.Context, n *Node, request Request, settings config.Config, etc string, hardware machine.Hardware, variant string) (*candidate, error) {
	c := &candidate{settings: settings, progress: n.Progress, hardware: hardware, binary: n.Binary}
	c.info = deployment.Info{Format: record.Format, Arch: hardware.Arch, Variant: variant, KernelArgs: settings.KernelArgs, Persist: settings.Persist}
	err := c.info.CheckBinary(c.binary)
	if deployment.IsForeign(err) || request.onlyLooks {
		c.binary, err = "", nil
	}
	if err := errors.Join(deployment.CheckKernelArgs(settings.KernelArgs), err); err != nil {
		return nil, err
	}
	if c.image, err = c.verifyImage(ctx, request.Image, settings, etc); err != nil {
		return nil, err
	}
	about, i := c.image.Info(), &c.info
	WarnUnsigned(about)
	i.Image, i.Repository, i.Variant = cmp.Or(request.Name, about.Name), about.Repository, platform.Higher(variant, about.Variant)
	i.Digest, i.ConfigDigest, i.Resolved, i.Pinned, i.Signers = about.Digest, about.ConfigDigest, about.Resolved, about.Pinned, about.Signers
	return c, nil
}

func (c *candidate) verifyImage(ctx context.Context, name string, settings config.Config, etc string) (*image.Image, error) {
	o := ImageOptions(settings)
	o.Trust.Etc, o.Arch, o.Variant, o.MaxVariant = etc, c.info.Arch, c.info.Variant, c.hardware.MaxVariant
	return image.Open(ctx, name, o)
}

// extractOptions takes files from the local trees, and keeps downloads in the spool if there is one.
func (c *candidate) extractOptions(local []image.Local, spool string) image.ExtractOptions {
	o := ExtractOptions(c.settings, c.progress)
	o.Skip, o.Portable, o.Local, o.Spool = deployment.Skip, true, local, spool
	return o
}

func (c *candidate) findDeltas(ctx context.Context, from []image.Local) {
	var configs [][]byte
	for _, local := range from {
		if config, err := deployment.ImageConfig(local.Root); err == nil {
			configs = append(configs, config)
		}
	}
	c.image.FindDeltas(ctx, configs...)
}

// scan reads the whole image into a tree in memory. It gives visit the concrete type, which the public API hides behind fs.FS.
func (c *candidate) scan(ctx context.Context, o image.ExtractOptions, visit func(*image.System, *unpack.Scanned) error) error {
	return c.image.Scan(ctx, o, func(system *image.System, tree fs.FS) error { return visit(system, tree.(*unpack.Scanned)) })
}

// takeTree completes the deployment's description from the image's tree.
func (c *candidate) takeTree(system *image.System, tree fs.FS) (err error) {
	c.info.OS, c.info.Version, c.info.VersionFromTag = system.ID, system.Version, system.VersionFromTag
	c.info.Kernel, c.info.Init = system.Kernel.Version, system.Init
	if c.policy, err = takeSystem(&c.info, system, tree); err == nil {
		c.info.TakeInitramfs(c.image.LacksInit())
		c.shared, err = c.info.PersistentIn(tree)
	}
	return err
}

// takeSystem completes info with what the tree needs on any node, and returns the SELinux policy to label it with.
func takeSystem(info *deployment.Info, system *image.System, tree fs.FS) (*selinux.Policy, error) {
	info.TakeFamily(system.Family, system.KernelArgs)
	policy, err := info.TakePolicy(tree)
	if err != nil {
		return nil, err
	}
	return policy, inOrder(info.CheckImageArgs, func() error { return info.Check(tree) }, func() error { return ids.CheckImage(tree) })
}

// parts returns what the image contributes to a deployment's own files.
func (c *candidate) parts(system *image.System) deployment.Parts {
	return deployment.Parts{Manifest: c.image.Manifest(), Config: c.image.Config(), Kernel: system.Kernel.Path, Initramfs: system.Kernel.Initramfs}
}

// withOurs adds our own files to the image's, with the copy of osupgrade last.
func (c *candidate) withOurs(ctx context.Context, system *image.System, tree fs.FS, files footprint.Files, reinstall bool) (footprint.Files, error) {
	ours, err := c.info.Additions(tree, c.parts(system))
	if err != nil {
		return nil, err
	}
	binary, err := deployment.OwnBinary(ctx, cmp.Or(c.binary, os.DevNull))
	if err != nil {
		return nil, err
	}
	if c.policy != nil {
		files = deployment.WithLabelCopies(files, c.policy)
	}
	if files = slices.Concat(files, ours, footprint.Files{binary}); reinstall {
		files = files.Unshared()
	}
	if c.info.Labelled {
		files = files.Labelled()
	}
	return files, nil
}
