package flow

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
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
	p.findDeltas(ctx)
	if err := p.image.Preflight(ctx, p.options()); err != nil {
		return err
	}
	if err := p.checkRoomForDownload(); err != nil {
		return err
	}
	return fault.Failed.Wrap("data-full", p.data.Room())
}

// checkRoomForDownload matters where the download lies beside the node's data.
func (p *pull) checkRoomForDownload() error {
	if !p.store.SharesSpace() || p.spool == "" {
		return nil
	}
	fetch := p.image.BytesToFetch(p.options())
	if fetch == 0 {
		return nil
	}
	return p.space.Fit(footprint.Files{{Path: "download", Type: fileindex.File, Size: fetch}}, state.Places(p.Deployments))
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
		return p.checkFit(ctx, system, scanned, files)
	})
}

// checkTree refuses a system that could boot, but not on this node. It is the
// one judge of a tree, whether that was scanned or written.
func (p *pull) checkTree(system *image.System, tree fs.FS, etc footprint.Files) error {
	if err := p.takeTree(system, tree); err != nil {
		return err
	}
	if err := inOrder(p.suitChecks(system, tree)...); err != nil || p.data == "" {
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

// takeTree completes the deployment's description.
func (p *pull) takeTree(system *image.System, tree fs.FS) (err error) {
	p.info.OS, p.info.Version, p.info.VersionFromTag = system.ID, system.Version, system.VersionFromTag
	p.info.Kernel, p.info.Init = system.Kernel.Version, system.Init
	if p.policy, err = takeSystem(&p.info, system, tree); err == nil {
		p.shared, err = p.info.PersistentIn(tree)
	}
	return err
}

// withOurs adds our own files to the image's, with the copy of osupgrade last.
func (p *pull) withOurs(ctx context.Context, system *image.System, tree fs.FS, files footprint.Files) (footprint.Files, error) {
	ours, err := p.info.Additions(tree, deployment.Parts{Manifest: p.image.Manifest(), Config: p.image.Config(), Initramfs: system.Kernel.Initramfs})
	if err != nil {
		return nil, err
	}
	binary, err := deployment.OwnBinary(ctx, cmp.Or(p.binary, os.DevNull))
	if err != nil {
		return nil, err
	}
	if files = slices.Concat(files, ours, footprint.Files{binary}); p.Reinstall {
		files = files.Unshared()
	}
	if p.info.Labelled {
		files = files.Labelled()
	}
	return files, nil
}

func (p *pull) checkFit(ctx context.Context, system *image.System, tree fs.FS, files footprint.Files) (err error) {
	if p.files, err = p.withOurs(ctx, system, tree, files); err != nil {
		return err
	}
	staying := state.Places(p.Indispensable())
	if err = p.space.Fit(p.files, staying); err == nil {
		return nil
	}
	// This may read a layer again, so it is asked only when it matters.
	if has, readErr := p.info.HasBinary(tree); readErr != nil || !has {
		return cmp.Or(readErr, err)
	}
	p.files = p.files[:len(p.files)-1]
	return p.space.Fit(p.files, staying)
}
