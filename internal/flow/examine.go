package flow

import (
	"cmp"
	"context"
	"io/fs"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// checkRecords refuses an image that has failed here, or that an automatic
// request has had refused before.
func (p *pull) checkRecords() error {
	if p.Retry {
		return nil
	}
	err := p.Blocked(p.info, p.Trigger.automatic())
	if err == nil && p.Trigger.automatic() && !p.AllowDowngrade {
		return p.Refused(p.info)
	}
	return err
}

// preflight refuses what shows without reading the layers through.
func (p *pull) preflight(ctx context.Context) (err error) {
	if p.displaced, err = p.Displaced(p.store.Capacity()); err != nil {
		return err
	}
	if err := p.image.Preflight(ctx, p.options()); err != nil {
		return err
	}
	return fault.Failed.Wrap("data-full", p.data.Room())
}

// examine reads the image through and judges it, with nothing written to the
// store. It fails if the image would not fit even with all that is expendable gone.
func (p *pull) examine(ctx context.Context) error {
	p.examined = true
	return p.image.Scan(ctx, p.options(), func(system *image.System, tree fs.FS) error {
		scanned := tree.(*unpack.Scanned)
		files := scanned.Files(deployment.Index)
		if err := p.checkTree(system, tree, files.CopyOf("etc")); err != nil {
			return err
		}
		return p.checkFit(ctx, scanned, files)
	})
}

// checkTree refuses a system that could boot, but not on this node. It is the
// one judge of a tree, whether that was scanned or written.
func (p *pull) checkTree(system *image.System, tree fs.FS, etc footprint.Files) error {
	p.info.OS, p.info.Version, p.info.VersionFromTag = system.ID, system.Version, system.VersionFromTag
	p.info.Kernel, p.info.Init = system.Kernel.Version, system.Init
	if err := p.info.Check(tree); err != nil {
		return err
	}
	p.shared, _ = p.info.PersistentIn(tree) // Check has failed if this does
	if err := p.checkSystem(system); err != nil || p.data == "" {
		return err
	}
	retired := slices.Clone(p.Retired)
	for _, d := range p.displaced {
		if p.Find(d.Info.ID) != nil && p.Superseded(d) {
			retired = append(retired, d.Info.ID)
		}
	}
	shared, err := p.data.NewShared(tree, p.shared)
	if err != nil {
		return err
	}
	return p.data.RoomFor(etc, shared, p.inUse, retired)
}

func (p *pull) checkSystem(system *image.System) error {
	if filesystem := p.space.Filesystem(); slices.Contains(system.CannotMount, filesystem) {
		return fault.Refused.Errorf("no-filesystem-driver", "%s has no driver for %s in its kernel or initramfs, and this layout needs one: add the module to the initramfs",
			p.info.Image, filesystem)
	}
	if system.SELinuxEnforcing && !slices.Contains(p.info.KernelArgs, "selinux=0") {
		return fault.Refused.Errorf("selinux",
			"%s has an enforcing SELinux policy, and SELinux labelling is not supported: make the policy permissive, or add selinux=0 to the kernel arguments", p.info.Image)
	}
	parent := cmp.Or(p.Find(p.inUse), p.Find(p.info.Parent))
	// Anybody who can push can move a tag, so a tag proves nothing.
	if parent == nil || p.AllowDowngrade || system.VersionFromTag || parent.Info.VersionFromTag {
		return nil
	}
	if version.Older(system.Version, parent.Info.Version) {
		return fault.Refused.Errorf("downgrade", "%s is version %s, a downgrade from %s: use osupgrade rollback, or --allow-downgrade",
			p.info.Image, system.Version, parent.Info.Version)
	}
	return nil
}

// checkFit counts our own files too.
func (p *pull) checkFit(ctx context.Context, tree fs.FS, files footprint.Files) error {
	ours, err := p.info.Additions(tree, deployment.Parts{Manifest: p.image.Manifest(), Config: p.image.Config()})
	if err != nil {
		return err
	}
	binary, err := deployment.OwnBinary(ctx, p.node.Binary)
	if err != nil {
		return err
	}
	if files = slices.Concat(files, ours, footprint.Files{binary}); p.Reinstall {
		files = files.Unshared()
	}
	staying := state.Places(p.Indispensable())
	if err = p.space.Fit(files, staying); err == nil {
		return nil
	}
	// This may read a layer again, so it is asked only when it matters.
	if has, readErr := deployment.HasBinary(tree); readErr != nil || !has {
		return cmp.Or(readErr, err)
	}
	return p.space.Fit(files[:len(files)-1], staying)
}
