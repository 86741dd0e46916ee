package unpack

import (
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// step is one name of a path that has no links left in it. Its inode is nil
// if the tree has nothing there.
type step struct {
	name  string
	inode *inode
}

// resolve follows every link in path as a chroot to the tree would. It builds
// the result in buffer.
func (t *tree) resolve(buffer []step, path string) ([]step, error) {
	steps := buffer[:0]
	hops, followed := 0, 0
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		if name == ".." {
			steps = steps[:max(0, len(steps)-1)]
		}
		if name == "" || name == "." || name == ".." {
			continue
		}
		n := t.last(steps).child(name)
		if n == nil || n.Type != fileindex.Symlink {
			steps = append(steps, step{name, n})
			continue
		}
		if hops, followed = hops+1, followed+len(n.Link); hops > maxLinkHops || followed > 2*maxPath {
			return nil, syscall.ELOOP
		}
		if strings.HasPrefix(n.Link, "/") {
			steps = steps[:0]
		}
		path = n.Link + "/" + path
	}
	return steps, nil
}

func (t *tree) last(steps []step) *inode {
	if len(steps) == 0 {
		return t.root
	}
	return steps[len(steps)-1].inode
}

func (n *inode) child(name string) *inode {
	if n == nil {
		return nil
	}
	return n.children.get(name).inode
}

// follow finds what path leads to, or nil.
func (t *tree) follow(path string) *inode {
	steps, err := t.resolve(nil, path)
	if err != nil {
		return nil
	}
	return t.last(steps)
}

// lookup is follow, but does not follow a link in the last component.
func (t *tree) lookup(path string) *inode {
	if path == "." {
		return t.root
	}
	dir, name := split(path)
	return t.follow(dir).child(name)
}
