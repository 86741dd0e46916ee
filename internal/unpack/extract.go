package unpack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Extract writes the tree of the layers into dir, which exists and is empty
// but for lost+found and the paths in Skip, or holds what a killed or failed
// Extract left. The caller flushes the filesystem afterwards.
//
// A layer that is corrupt, malformed or past a limit gives fault.Refused.
func Extract(ctx context.Context, dir string, layers []Layer, o Options) (Result, error) {
	j, err := newJob(layers, o)
	if err != nil {
		return Result{}, err
	}
	defer j.local.close()
	top, err := beneath.Open(dir)
	if err != nil {
		return Result{}, err
	}
	defer top.Close()
	// Unlock explicitly: closing would not release the lock while a forked child has the descriptor.
	defer func() { _ = unix.Flock(int(top), unix.LOCK_UN) }()
	p := &placer{job: j, top: top, keptInodes: map[uint64]bool{}}
	if err := p.lockAndCheckEmpty(); err != nil {
		return Result{}, fmt.Errorf("%s: %w", dir, err)
	}
	// If an interrupted run left its staging directory, the snapshot no longer matches its parent's index.
	_, unfinished := top.Stat(stagingName)
	intact := o.Reconcile && o.Intact && len(o.Local) > 0 && errors.Is(unfinished, unix.ENOENT)
	if p.staging, err = newStaging(top, j); err != nil {
		return Result{}, err
	}
	j.contents, j.listingDir, p.staging.useStagedDirs = p.staging, p.staging.dir.Path("."), !p.hasFiles

	t, err := j.buildTree(ctx)
	if err != nil {
		return Result{}, errors.Join(err, p.staging.close(p.hasFiles))
	}
	plan := t.plan()
	if intact {
		j.markUnchanged(t, plan)
	}
	if err := p.build(ctx, plan); err != nil {
		return Result{}, errors.Join(err, p.staging.close(true))
	}
	if err := p.staging.close(false); err != nil {
		return Result{}, err
	}
	// The caller's directory keeps its own attributes, unless the image has some for it.
	if !t.root.implied || o.Reconcile || o.SystemRoot {
		err = finishDir(top, &t.root.Entry)
	}
	return plan.result(p.staging.written.Load()), err
}

func (p *placer) lockAndCheckEmpty() error {
	if err := unix.Flock(int(p.top), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return fault.Later.Errorf(reason.Busy, "another run is extracting there")
	}
	names, err := p.top.Names()
	if p.hasFiles = p.options.Reconcile || slices.Contains(names, stagingName); err != nil || p.hasFiles {
		return err
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !p.mayPreexist(name) }); i >= 0 {
		return notEmpty(names[i])
	}
	return nil
}

// mayPreexist reports whether a target directory that holds path still counts as empty.
func (p *placer) mayPreexist(path string) bool {
	return path == lostAndFound || slices.Contains(p.selection.skip, path)
}

func notEmpty(path string) error {
	return fault.Usage.Errorf(reason.NotEmpty, "the directory is not empty (it has %s): name a new or an empty one", quote(path))
}

// build makes the disk match the plan, but for the root's own attributes.
func (p *placer) build(ctx context.Context, plan *plan) error {
	p.staging.skipLocalContent, p.staging.tolerateFull, p.staging.useStagedDirs = false, false, false
	if err := p.checkRoom(plan); err != nil {
		return err
	}
	// Renaming leaves the disk idle, so flush the last contents in the meantime.
	if !p.options.Reconcile {
		if err := p.staging.flusher.flush(); err != nil {
			return err
		}
	}
	if err := p.makeDirs(ctx, plan); err != nil {
		return err
	}
	missing, err := p.placeAll(ctx, changed(plan.nonDirs))
	if err != nil {
		return err
	}
	if err := p.refetch(ctx, missing); err != nil {
		return err
	}
	if _, err := p.placeAll(ctx, missing); err != nil {
		return err
	}
	if err := p.makeLinks(ctx, plan.links); err != nil {
		return err
	}
	if err := p.finishDirs(plan.dirs[1:]); err != nil {
		return err
	}
	return p.writeIndex(plan)
}

// checkRoom fails if the disk filled up while the layers streamed, and the files that upper layers removed
// have not freed enough. Failing here avoids a useless second download.
func (p *placer) checkRoom(plan *plan) error {
	var fs unix.Statfs_t
	if !p.staging.full.Load() || unix.Fstatfs(int(p.top), &fs) != nil {
		return nil
	}
	var need int64
	for _, n := range plan.nonDirs {
		if n.isFile() && n.stored == 0 && !n.Sparse && (!p.options.Clone || len(p.local.copies(n.Size, n.Sum)) == 0) {
			need += n.Size
		}
	}
	if free := int64(fs.Bfree) * int64(fs.Bsize); need > free { //nolint:unconvert // Bsize has 32 bits on some platforms.
		return fmt.Errorf("the image's files take %s, which is at least %s too much: %w",
			text.Bytes(plan.result(0).Unpacked), text.Bytes(need-free), unix.ENOSPC)
	}
	return nil
}

func (p *placer) writeIndex(plan *plan) error {
	if p.options.Index == "" {
		return nil
	}
	for n := range plan.inodes() {
		if len(n.Xattrs) > 0 && n.Path != "." && !n.unchanged {
			if err := readBack(p.top, &n.Entry); err != nil {
				return err
			}
		}
	}
	var err error
	for _, list := range p.listings {
		err = cmp.Or(err, list.Save(p.options.Index))
	}
	if err = cmp.Or(err, fileindex.Files.Write(p.options.Index, plan.entries())); err != nil {
		return fmt.Errorf("write the index: %w", err)
	}
	return nil
}
