package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/etcmerge"
	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/text"
	"github.com/osupgrade/osupgrade/internal/version"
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
	if err := p.image.Preflight(ctx, p.options()); err != nil {
		return err
	}
	if err := p.data.Room(); err != nil {
		return fault.Failed.Wrap("data-full", err)
	}
	return p.fits(0)
}

// examine reads the image through and judges it, with nothing written to the
// store. It fails if the image would not fit beside the deployments that stay.
func (p *pull) examine(ctx context.Context, staying []*state.Deployment) error {
	system, err := p.image.Inspect(ctx, p.options())
	if err != nil {
		return err
	}
	return cmp.Or(p.vet(system, p.layout()), p.fits(system.Size))
}

// fits takes the unpacked size if that is known. The blobs are a lower bound
// only roughly, so they are given a margin.
func (p *pull) fits(unpacked int64) error {
	_, room := p.store.Room()
	if need := max(unpacked, p.image.Info().Size/2); need > room {
		return p.tooSmall(fmt.Errorf("it needs %s or more", text.Bytes(need)))
	}
	return nil
}

// vet refuses a system that could boot, but not on this node.
func (p *pull) vet(system *image.System, layout Layout) error {
	p.learn(system)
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
func (p *pull) vetAccounts(etc string) error {
	if p.AllowIDChange || !p.data.Has(p.info.Parent) {
		return nil
	}
	changes, err := etcmerge.IDChanges(p.data.Base(p.info.Parent), p.data.Etc(p.info.Parent), etc)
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
