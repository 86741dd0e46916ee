package flow

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/persist/etcmerge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// admit refuses what the node's records speak against.
func (p *pull) admit() error {
	if p.Retry {
		return nil
	}
	if err := p.Blocked(p.info, p.Trigger.automatic()); err != nil {
		return err
	}
	if p.Trigger.automatic() && !p.AllowDowngrade && !p.AllowIDChange {
		return p.Refused(p.info)
	}
	return nil
}

// noteRefusal records the error if it is a refusal, and returns it.
func (p *pull) noteRefusal(err error) error {
	kind, reason := fault.Of(err)
	if kind != fault.Refused {
		return err
	}
	p.Refuse(p.info, reason, err.Error())
	return errors.Join(err, p.saveRecords(), os.RemoveAll(p.data.Spool()))
}

// preflight refuses what shows without reading the layers through.
func (p *pull) preflight(ctx context.Context) error {
	if room, _ := p.store.Room(); len(p.indispensable()) >= room {
		return p.lastThatBoots()
	}
	if err := p.image.Preflight(ctx, p.options()); err != nil {
		return err
	}
	return fault.Failed.Wrap("data-full", p.data.Room())
}

// Inspect gives each verdict of an upgrade that depends on the image alone.
func Inspect(ctx context.Context, img *image.Image, o image.ExtractOptions) (system *image.System, err error) {
	o.Skip, o.Portable = deployment.Skip, true
	err = img.Scan(ctx, o, func(s *image.System, tree fs.FS) error {
		system = s
		return deployment.Info{Init: s.Init}.Check(tree)
	})
	return system, err
}

// examine reads the image through and judges it, with nothing written to the
// store. It fails if the image would not fit beside the deployments that stay.
func (p *pull) examine(ctx context.Context, staying []*state.Deployment) error {
	o := p.options()
	o.Spool = cmp.Or(o.Spool, p.scratchSpool)
	return p.image.Scan(ctx, o, func(system *image.System, tree fs.FS) error {
		scanned := tree.(*unpack.Scanned)
		files := scanned.Files(deployment.Index)
		if err := p.vet(system, tree, files.CopyOf("etc")); err != nil {
			return err
		}
		return p.fits(ctx, scanned, files, staying)
	})
}

// vet refuses a system that could boot, but not on this node. It is the one
// judge of a tree, whether that was scanned or written.
func (p *pull) vet(system *image.System, tree fs.FS, etc footprint.Files) error {
	p.learn(system)
	if err := p.info.Check(tree); err != nil {
		return err
	}
	if err := p.vetSystem(system, p.destination().layout); err != nil {
		return err
	}
	// An installation has no data partition until it has formatted the disk.
	if p.data == "" {
		return nil
	}
	if err := p.vetAccounts(tree); err != nil {
		return err
	}
	retired := slices.Clone(p.Retired)
	for _, d := range p.displaced() {
		if p.Superseded(d) {
			retired = append(retired, d.Info.ID)
		}
	}
	return p.data.RoomFor(etc, p.inUse, retired)
}

func (p *pull) vetSystem(system *image.System, layout Layout) error {
	if slices.Contains(system.CannotMount, layout.filesystem()) {
		return fault.Refused.Errorf("no-filesystem-driver", "%s has no driver for %s in its kernel or initramfs, and the %s layout needs one: add the module to the initramfs",
			p.info.Image, layout.filesystem(), layout)
	}
	if system.SELinuxEnforcing && !slices.Contains(p.info.KernelArgs, "selinux=0") {
		return fault.Refused.Errorf("selinux",
			"%s has an enforcing SELinux policy, and SELinux labelling is not supported: make the policy permissive, or add selinux=0 to the kernel arguments", p.info.Image)
	}
	parent := p.Find(p.info.Parent)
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

// vetAccounts refuses an image under which the node's files would change hands.
func (p *pull) vetAccounts(tree fs.FS) error {
	if p.AllowIDChange || !p.data.Has(p.inUse) {
		return nil
	}
	etc, err := fs.Sub(tree, "etc")
	if err != nil {
		return err
	}
	changes, err := etcmerge.IDChanges(p.data.Base(p.inUse), p.data.Etc(p.inUse), etc)
	if err != nil || len(changes) == 0 {
		return err
	}
	var names []string
	for _, change := range changes {
		names = append(names, change.String())
	}
	return fault.Refused.Errorf("id-change", "%s changes the ids of accounts, so files would get the wrong owner: %s; pin the ids in the image, or use --allow-id-change",
		p.info.Image, strings.Join(names, "; "))
}
