package unpack

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// placer gives the files of a plan their names on disk.
type placer struct {
	*job
	top     beneath.Dir
	staging *staging
	// hasFiles says that the target is not empty: it is a snapshot, or a killed run left
	// files.
	hasFiles bool

	mu sync.Mutex
	// keptInodes holds the hard-linked inodes on disk that were kept. Each is kept for only one file, so that
	// two separate files of the image never end up as one.
	keptInodes map[uint64]bool
	missing    []*inode
}

// makeDirs creates the directories with mode 0700, moves the staged ones into place, and
// removes what the image does not have.
func (p *placer) makeDirs(ctx context.Context, plan *plan) error {
	for _, file := range plan.misplaced {
		if err := p.staging.moveToShard(file.target, file.path); err != nil {
			return err
		}
	}
	if err := p.staging.stagedDirs.removeUnused(plan.dirs); err != nil {
		return err
	}
	for _, f := range changed(plan.dirs) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := p.top.InDir(f.Path, func(dir beneath.Dir) error { return p.makeChildren(dir, f) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *placer) makeChildren(dir beneath.Dir, f *inode) error {
	if p.hasFiles {
		if err := p.prune(dir, f); err != nil {
			return err
		}
	}
	for d := range f.children.all() {
		if n, name := d.inode, d.name; n.isDir() && !n.unchanged {
			had, err := p.staging.stagedDirs.moveIntoPlace(n, dir, name)
			if !had {
				err = makeDir(dir, name)
			}
			if err != nil {
				return writeFailure(n.Path, "create", err)
			}
		}
	}
	return nil
}

func makeDir(dir beneath.Dir, name string) error {
	err := unix.Mkdirat(int(dir), name, 0o700)
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if st, err := dir.Stat(name); err != nil || fileindex.TypeOf(&st) == fileindex.Dir {
		return err
	}
	if err := dir.RemoveAll(name); err != nil {
		return err
	}
	return unix.Mkdirat(int(dir), name, 0o700)
}

func (p *placer) prune(dir beneath.Dir, f *inode) error {
	names, err := dir.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if f.child(name) != nil {
			continue
		}
		switch path := join(f.Path, name); {
		case path == stagingName:
		case p.options.Reconcile:
			if err := dir.RemoveAll(name); err != nil {
				return err
			}
		case !p.mayPreexist(path):
			return notEmpty(path)
		}
	}
	return nil
}

// placeAll moves files into place, and returns those whose content it could not get.
func (p *placer) placeAll(ctx context.Context, nonDirs []*inode) (missing []*inode, err error) {
	group, ctx := errgroup.WithContext(ctx)
	// The kernel serializes renames between directories, so more workers help only to read.
	group.SetLimit(1)
	if p.hasFiles || slices.ContainsFunc(nonDirs, func(n *inode) bool { return n.Size > 0 && n.isFile() && n.stored == 0 }) {
		group.SetLimit(p.budget.readers)
	}
	for len(nonDirs) > 0 {
		run := nonDirs[:runLength(nonDirs)]
		nonDirs = nonDirs[len(run):]
		group.Go(func() error { return p.placeRun(ctx, run) })
	}
	err = group.Wait()
	missing, p.missing = p.missing, nil
	return missing, err
}

// runLength returns how many of the first files make one worker's batch. A batch is in one directory.
func runLength(nonDirs []*inode) int {
	const maxBytes = 4 << 20
	first, _ := split(nonDirs[0].Path)
	var size int64
	for i, n := range nonDirs {
		if dir, _ := split(n.Path); dir != first || i == maxBatch || size > maxBytes {
			return i
		}
		size += n.Size
	}
	return len(nonDirs)
}

func (p *placer) placeRun(ctx context.Context, run []*inode) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	parent, _ := split(run[0].Path)
	return p.top.InDir(parent, func(dir beneath.Dir) error {
		for _, n := range run {
			err := p.place(ctx, dir, n)
			if errors.Is(err, errDamaged) {
				p.mu.Lock()
				p.missing = append(p.missing, n)
				p.mu.Unlock()
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *placer) place(ctx context.Context, dir beneath.Dir, n *inode) error {
	_, name := split(n.Path)
	if n.stored == 0 && p.hasFiles {
		if have, ok := p.keepable(ctx, dir, name, n); ok {
			return setAttributes(dir, name, &n.Entry, &have)
		}
	}
	if n.stored == 0 {
		if err := p.stageFile(ctx, n); err != nil {
			return err
		}
	}
	return p.staging.move(n, dir, name)
}

func (p *placer) stageFile(ctx context.Context, n *inode) error {
	switch {
	case !n.isFile():
		return p.staging.makeSpecial(n)
	case n.Size == 0:
		return p.staging.store(ctx, n, bytes.NewReader(nil))
	}
	return p.local.tryCopies(n, func(source beneath.File) error { return p.staging.copyIn(ctx, n, source) })
}

// keepable reports whether the file already on disk under name has n's content.
func (p *placer) keepable(ctx context.Context, dir beneath.Dir, name string, n *inode) (have fileindex.Entry, ok bool) {
	st, err := dir.Stat(name)
	if err != nil || fileindex.TypeOf(&st) != n.Type || n.isFile() && st.Size != n.Size {
		return have, false
	}
	have, err = fileindex.Describe(ctx, dir, name, &st, fileindex.Disk)
	if err != nil || have.Sum != n.Sum || have.Link != n.Link || have.Size != n.Size {
		return have, false
	}
	if st.Nlink == 1 {
		return have, true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.keptInodes[st.Ino]
	p.keptInodes[st.Ino] = true
	return have, !taken
}

func (p *placer) makeLinks(ctx context.Context, links []link) error {
	for _, l := range links {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := p.top.In(l.target.Path, func(fromDir beneath.Dir, from string) error {
			return p.top.In(l.path, func(dir beneath.Dir, name string) error { return makeLink(fromDir, from, dir, name) })
		})
		if err != nil {
			return writeFailure(l.target.Path, "make "+quote(l.path)+" a hard link to", err)
		}
	}
	return nil
}

func makeLink(fromDir beneath.Dir, from string, dir beneath.Dir, name string) error {
	err := unix.Linkat(int(fromDir), from, int(dir), name, 0)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	want, err := fromDir.Stat(from)
	if err != nil {
		return err
	}
	if have, err := dir.Stat(name); err != nil || have.Ino == want.Ino {
		return err
	}
	if err := dir.RemoveAll(name); err != nil {
		return err
	}
	return unix.Linkat(int(fromDir), from, int(dir), name, 0)
}

// finishDirs gives the directories their final owners and modes, children first.
func (p *placer) finishDirs(dirs []*inode) error {
	for _, f := range slices.Backward(changed(dirs)) {
		if err := p.top.InDir(f.Path, func(dir beneath.Dir) error { return finishDir(dir, &f.Entry) }); err != nil {
			return err
		}
	}
	return nil
}

// changed leaves out the inodes that need no work: unchanged ones, and those that move with
// their staged directory.
func changed(inodes []*inode) (left []*inode) {
	for _, n := range inodes {
		if !n.unchanged && !n.inStagedDir {
			left = append(left, n)
		}
	}
	return left
}
