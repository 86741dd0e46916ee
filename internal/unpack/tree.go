package unpack

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// inode is an entry of a layer and, once it is in a tree, the file that it made.
type inode struct {
	fileindex.Entry
	children *directory
	// ordinal is the entry's position in its layer. An implied directory has no entry.
	ordinal int32
	layer   int16
	// cleared is the last layer that hid everything that lower layers put in this directory.
	cleared int16
	// names counts the inode's places in the tree.
	names int32
	// stored is the number under which the contentStore keeps the content, or 0.
	stored uint32
	// inStagedDir says that stored is the number of a staged directory.
	inStagedDir bool
	implied     bool
	planned     bool
	downloaded  bool
	// unchanged says that the target directory already has this file.
	unchanged bool
}

func (n *inode) isDir() bool  { return n.Type == fileindex.Dir }
func (n *inode) isFile() bool { return n.Type == fileindex.File }

// tree is the result of applying layers. It lives in memory, so no path can escape it.
type tree struct {
	root  *inode
	layer int16
	usage usageShare
	// portable enforces ext4's limit on hard links to one file.
	portable bool
	// orphans have stored content, and have lost their last name.
	orphans []*inode
	steps   []step
}

func newTree(all *imageUsage) *tree {
	return &tree{root: impliedDir(-1), layer: -1, usage: usageShare{all: all}}
}

func impliedDir(layer int16) *inode {
	return &inode{
		Entry:    fileindex.Entry{Type: fileindex.Dir, Mode: 0o755, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())},
		children: &directory{}, layer: layer, cleared: -1, implied: true,
	}
}

// openRoot gives the root directory the owner and mode that a running system needs. An image that was packed
// from a temporary directory has mode 0700 there, so that only root could run a program.
func (t *tree) openRoot() {
	root, usual := &t.root.Entry, impliedDir(0)
	root.Mode, root.UID, root.GID = root.Mode&0o200|0o555, usual.UID, usual.GID
	root.Xattrs = slices.DeleteFunc(root.Xattrs, func(x fileindex.Xattr) bool { return strings.HasPrefix(x.Name, "system.posix_acl_") })
}

// apply lays the next layer over the tree.
func (t *tree) apply(entries []*inode) error {
	t.layer++
	for _, n := range entries {
		dir, name := split(n.Path)
		var err error
		switch {
		case isMarker(dir):
		case isMarker(name):
			err = t.whiteout(n.Path)
		default:
			err = t.add(n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) add(n *inode) error {
	path := n.Path
	if path == "." {
		if !n.isDir() {
			return badEntry(path, "makes the root a %s", n.Type)
		}
		n.children, n.cleared, t.root = t.root.children, t.root.cleared, n
		return nil
	}
	if n.Type == fileindex.Hardlink {
		target := t.lookup(n.Link)
		if target == nil || target.isDir() {
			return badEntry(path, "is a hard link to %s, which is not a file of the image", quote(n.Link))
		}
		n = target
	}
	parent, err := t.makeParents(path)
	if err != nil {
		return err
	}
	_, name := split(path)
	n.names++
	if old := parent.children.get(name); n.isDir() && old.inode != nil && old.isDir() {
		n.children, n.cleared = old.children, old.cleared
	} else {
		t.unlink(parent, name)
		if n.isDir() {
			n.children, n.cleared = &directory{}, -1
		}
	}
	parent.children.set(dirent{n, name, t.layer})
	if t.portable && n.names > footprint.MaxNames {
		return pastLimit("%s has more than the %d names that ext4 allows a file: make some of them symbolic links", quote(n.Path), footprint.MaxNames)
	}
	return nil
}

// makeParents returns the directory that path belongs in, and creates it if need be. It marks each directory
// on the way as touched by this layer.
func (t *tree) makeParents(path string) (_ *inode, err error) {
	dir, name := split(path)
	if t.steps, err = t.resolve(t.steps, dir); err != nil {
		return nil, badEntry(path, "lies behind %v", err)
	}
	parent, length := t.root, 0
	for _, s := range t.steps {
		length += len(s.name) + 1
		switch {
		case s.inode == nil && isMarker(s.name):
			return nil, badEntry(path, "lies behind a link to a whiteout")
		case s.inode == nil:
			if err := errors.Join(checkPath(s.name), t.usage.add(totals{entries: 1, text: int64(length)})); err != nil {
				return nil, err
			}
			s.inode, s.name = impliedDir(t.layer), strings.Clone(s.name)
			s.inode.names++
			parent.children.set(dirent{s.inode, s.name, t.layer})
		case !s.inode.isDir():
			return nil, badEntry(path, "lies under %s, which is a %s", quote(s.name), s.inode.Type)
		case parent.children.get(s.name).layer != t.layer:
			parent.children.set(dirent{s.inode, s.name, t.layer})
		}
		parent = s.inode
	}
	if length += len(name); length > maxPath || len(t.steps) >= maxDepth {
		return nil, pastLimit("links take %s over the path length of %d bytes or the path depth of %d", quote(path), maxPath, maxDepth)
	}
	return parent, t.usage.add(totals{text: int64(max(0, length-len(path)))})
}

func (t *tree) whiteout(path string) error {
	dir, name := split(path)
	hidden := strings.TrimPrefix(name, whiteoutPrefix)
	if hidden == "" || hidden == "." || hidden == ".." {
		return badEntry(path, "is a whiteout of no name")
	}
	switch parent := t.follow(dir); {
	case parent == nil || !parent.isDir():
	case name == opaqueMarker:
		t.hideChildren(parent)
	default:
		t.hide(parent, hidden)
	}
	return nil
}

// hide removes what lower layers put at a name, and keeps what this layer did. So a whiteout means the same
// wherever it appears in its layer.
func (t *tree) hide(parent *inode, name string) {
	switch d := parent.children.get(name); {
	case d.inode == nil:
	case d.layer < t.layer:
		t.unlink(parent, name)
	case d.isDir():
		if d.inode.layer < t.layer {
			d.Entry, d.inode.layer = impliedDir(t.layer).Entry, t.layer
		}
		t.hideChildren(d.inode)
	}
}

func (t *tree) hideChildren(dir *inode) {
	// Once per layer is enough, and repeated markers would take quadratic time.
	if dir.cleared == t.layer {
		return
	}
	dir.cleared = t.layer
	for d := range dir.children.all() {
		t.hide(dir, d.name)
	}
}

func (t *tree) unlink(parent *inode, name string) {
	d := parent.children.get(name)
	if d.inode == nil {
		return
	}
	parent.children.remove(name)
	for child := range d.children.all() {
		t.unlink(d.inode, child.name)
	}
	if d.names--; d.names == 0 && d.stored != 0 {
		t.orphans = append(t.orphans, d.inode)
	}
}
