package flow

import (
	"cmp"
	"context"
	"io/fs"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist/room"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// preflight refuses what shows without reading the layers through.
func (p *pull) preflight(ctx context.Context) (err error) {
	if p.displaced, err = p.Displaced(p.store.Capacity()); err != nil {
		return err
	}
	p.findDeltas(ctx, p.options().Local)
	if err := p.image.Preflight(ctx, p.options()); err != nil {
		return err
	}
	if err := p.checkRoomForDownload(); err != nil {
		return err
	}
	return fault.Failed.Wrap(reason.DataFull, room.Check(p.data))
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
	return p.scan(ctx, p.options(), func(system *image.System, tree *unpack.Scanned) error {
		files := tree.Files(deployment.Index)
		if err := p.checkTree(system, tree, files.CopyOf("etc")); err != nil {
			return err
		}
		return p.checkFit(ctx, system, tree, files)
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
	shared, err := room.NewShared(p.data, tree, p.shared)
	if err != nil {
		return err
	}
	return room.CheckForImage(p.data, etc, shared, p.inUse, retired)
}

func (p *pull) checkFit(ctx context.Context, system *image.System, tree fs.FS, files footprint.Files) (err error) {
	if p.files, err = p.withOurs(ctx, system, tree, files, p.Reinstall); err != nil {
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
