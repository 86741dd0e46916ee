package unpack

import (
	"iter"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// selection says which paths are taken from the image.
type selection struct{ skip, only []string }

func (s selection) takes(path string) bool {
	return !subpath.Within(path, s.skip...) && (len(s.only) == 0 || subpath.Within(path, s.only...))
}

// leadsTo reports whether a subtree that the selection names lies under dir.
func leadsTo(dir string, subtrees []string) bool {
	return slices.ContainsFunc(subtrees, func(p string) bool { return p != dir && subpath.Within(p, dir) })
}

// applySelection removes from a directory what the selection does not take.
func (t *tree) applySelection(dir *inode, path string, s selection) {
	for d := range dir.children.all() {
		switch p := join(path, d.name); {
		case !s.takes(p) && (!d.isDir() || !leadsTo(p, s.only)):
			t.unlink(dir, d.name)
		case leadsTo(p, s.only) || leadsTo(p, s.skip):
			t.applySelection(d.inode, p, s)
		}
	}
}

// link is a name of a file other than its first.
type link struct {
	path   string
	target *inode
}

// plan is a finished tree laid out flat. Each inode's Path is its first name.
type plan struct {
	// dirs has parents before their children.
	dirs []*inode
	// nonDirs has all but directories, once each, with those of a directory together.
	nonDirs []*inode
	links   []link
	// misplaced has the files in staged directories whose final path is not the one in their
	// layer.
	misplaced []link
}

func (t *tree) plan() *plan {
	p := &plan{nonDirs: make([]*inode, 0, t.usage.all.entries.Load())}
	t.root.Path = "."
	p.addDir(t.root)
	return p
}

func (p *plan) addDir(dir *inode) {
	p.dirs = append(p.dirs, dir)
	for d := range dir.children.all() {
		n, name := d.inode, d.name
		if n.planned {
			p.links = append(p.links, link{join(dir.Path, name), n})
			continue
		}
		n.planned = true
		if oldDir, oldName := split(n.Path); oldDir != dir.Path || oldName != name {
			if n.inStagedDir {
				p.misplaced = append(p.misplaced, link{n.Path, n})
			}
			n.Path = join(dir.Path, name)
		}
		if !n.isDir() {
			p.nonDirs = append(p.nonDirs, n)
		}
	}
	for d := range dir.children.all() {
		if d.isDir() {
			p.addDir(d.inode)
		}
	}
}

func (p *plan) inodes() iter.Seq[*inode] {
	return func(yield func(*inode) bool) {
		for _, dir := range p.dirs {
			if !yield(dir) {
				return
			}
		}
		slices.Values(p.nonDirs)(yield)
	}
}

// entries yields an entry for every name. It includes the root only if a layer has an entry for it.
func (p *plan) entries() iter.Seq[*fileindex.Entry] {
	return func(yield func(*fileindex.Entry) bool) {
		for n := range p.inodes() {
			if (n.Path != "." || !n.implied) && !yield(&n.Entry) {
				return
			}
		}
		for _, l := range p.links {
			e := l.target.Entry
			if e.Path = l.path; !yield(&e) {
				return
			}
		}
	}
}

func (p *plan) result(written int64) Result {
	r := Result{Written: written, Entries: len(p.dirs) - 1 + len(p.nonDirs) + len(p.links)}
	for _, n := range p.nonDirs {
		if n.isFile() {
			r.Unpacked += n.Size
			if !n.downloaded {
				r.Reused += n.Size
			}
		}
	}
	return r
}
