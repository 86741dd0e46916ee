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
	top   beneath.Dir
	stage *stage
	// inhabited says that the directory holds files already: a snapshot's, or
	// those of a run that was killed.
	inhabited bool

	mu sync.Mutex
	// claimed has the inodes on disk that were kept and have other names, so
	// that two files of the image never end up as one.
	claimed map[uint64]bool
	lacking []*inode
}

// makeFolders leaves the directories private, with their crated files, and
// without what the image lacks.
func (p *placer) makeFolders(ctx context.Context, plan *plan) error {
	for _, stray := range plan.strays {
		if err := p.stage.uncrate(stray.target, stray.path); err != nil {
			return err
		}
	}
	if err := p.stage.crates.removeUnused(plan.folders); err != nil {
		return err
	}
	for _, f := range plan.folders {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := p.inFolder(f.Path, func(dir beneath.Dir) error { return p.makeChildren(dir, f) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *placer) inFolder(path string, do func(beneath.Dir) error) error {
	dir, err := p.top.Sub(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir)
}

func (p *placer) makeChildren(dir beneath.Dir, f folder) error {
	if p.inhabited {
		if err := p.prune(dir, f); err != nil {
			return err
		}
	}
	for _, name := range f.sorted {
		if n := f.child(name); n.isDir() {
			had, err := p.stage.crates.deliver(n, dir, name)
			if !had {
				err = makeDir(dir, name)
			}
			if err != nil {
				return writeFailure(n, "create", err)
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

func (p *placer) prune(dir beneath.Dir, f folder) error {
	names, err := dir.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if f.child(name) != nil {
			continue
		}
		switch path := join(f.Path, name); {
		case path == stageName:
		case p.options.Reconcile:
			if err := dir.RemoveAll(name); err != nil {
				return err
			}
		case !p.tolerates(path):
			return notEmpty(path)
		}
	}
	return nil
}

// placeAll names the leaves, and returns the files whose content it could not get.
func (p *placer) placeAll(ctx context.Context, leaves []*inode) (lacking []*inode, err error) {
	group, ctx := errgroup.WithContext(ctx)
	// Renames between directories take turns in the kernel.
	group.SetLimit(1)
	if p.inhabited || slices.ContainsFunc(leaves, func(n *inode) bool { return n.Size > 0 && n.isFile() && n.stored == 0 }) {
		group.SetLimit(p.budget.readers)
	}
	for len(leaves) > 0 {
		run := leaves[:runLength(leaves)]
		leaves = leaves[len(run):]
		group.Go(func() error { return p.placeRun(ctx, run) })
	}
	err = group.Wait()
	lacking, p.lacking = p.lacking, nil
	return lacking, err
}

// runLength measures off a fair share of work within one directory.
func runLength(leaves []*inode) int {
	const maxBytes = 4 << 20
	first, _ := split(leaves[0].Path)
	var size int64
	for i, n := range leaves {
		if dir, _ := split(n.Path); dir != first || i == maxBatch || size > maxBytes {
			return i
		}
		size += n.Size
	}
	return len(leaves)
}

func (p *placer) placeRun(ctx context.Context, run []*inode) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	parent, _ := split(run[0].Path)
	return p.inFolder(parent, func(dir beneath.Dir) error {
		for _, n := range run {
			err := p.place(ctx, dir, n)
			if errors.Is(err, errDamaged) {
				p.mu.Lock()
				p.lacking = append(p.lacking, n)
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
	if n.stored == 0 && p.inhabited {
		if have, ok := p.keepable(ctx, dir, name, n); ok {
			return setAttributes(dir, name, &n.Entry, &have)
		}
	}
	if n.stored == 0 {
		if err := p.obtain(ctx, n); err != nil {
			return err
		}
	}
	return p.stage.move(n, dir, name)
}

func (p *placer) obtain(ctx context.Context, n *inode) error {
	switch {
	case !n.isFile():
		return p.stage.makeSpecial(n)
	case n.Size == 0:
		return p.stage.store(ctx, n, bytes.NewReader(nil))
	}
	return p.local.supply(n, func(source beneath.File) error { return p.stage.copyIn(ctx, n, source) })
}

// keepable reports whether what has the name already holds n's content.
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
	taken := p.claimed[st.Ino]
	p.claimed[st.Ino] = true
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
			return writeFailure(l.target, "make "+quote(l.path)+" a hard link to", err)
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

// finishFolders opens the directories up, children first.
func (p *placer) finishFolders(folders []folder) error {
	for _, f := range slices.Backward(folders) {
		if err := p.inFolder(f.Path, func(dir beneath.Dir) error { return finishDir(dir, &f.Entry) }); err != nil {
			return err
		}
	}
	return nil
}
