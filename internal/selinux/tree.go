package selinux

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// Tree is a whole system.
type Tree struct {
	Root string
	// As gives some paths the label of another.
	As map[string]string
	// Secondary lists directories whose files are hard links to those that count.
	Secondary []string
}

// isSecondary reports whether a name gives way to the other names of its file.
func (t Tree) isSecondary(at string) bool {
	return subpath.Within(at, t.Secondary...)
}

// OwnLabel gives the label that a regular file must have under this name, or "" if any will do.
func (p *Policy) OwnLabel(t Tree, at string) string {
	if t.isSecondary(at) {
		return ""
	}
	return p.lookup(cmp.Or(t.As[at], at), unix.S_IFREG).label
}

// LabelTree gives every file its label, and writes only those that differ. Hard links that
// need different labels become copies. A running policy forbids labels that it does not
// know: with complete false, some are left out.
func (p *Policy) LabelTree(ctx context.Context, t Tree) (complete bool, err error) {
	return p.labelTree(ctx, t, knownToKernel)
}

func (p *Policy) labelTree(ctx context.Context, t Tree, known func(label string) bool) (bool, error) {
	l := &treeLabeller{Tree: t, policy: p, known: known, linked: map[uint64]*linkedFile{}}
	err := walk(ctx, Place{t.Root, "/"}, everywhere, l.visit)
	if err == nil {
		err = l.splitLinks()
	}
	return !l.leftOut.Load(), err
}

type treeLabeller struct {
	Tree
	policy  *Policy
	known   func(string) bool
	answers sync.Map // of known, by label
	leftOut atomic.Bool

	mu sync.Mutex
	// linked has the files with several names, by inode.
	linked map[uint64]*linkedFile
}

// linkedFile takes the label of the name whose rule has the highest rank.
type linkedFile struct {
	rank  int
	label string
	// names has those that need their label.
	names []labelledName
}

type labelledName struct{ path, label string }

func (l *treeLabeller) visit(f file) error {
	r := l.policy.lookup(cmp.Or(l.As[f.at], f.at), f.kind())
	if f.stat.Nlink == 1 || f.kind() == unix.S_IFDIR {
		return l.give(f, r.label)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	linked := l.linked[f.stat.Ino]
	if linked == nil {
		linked = &linkedFile{rank: -1}
		l.linked[f.stat.Ino] = linked
	}
	rank := r.rank
	if r.label == "" {
		rank = 0
	} else if !l.isSecondary(f.at) {
		rank += len(l.policy.rules)
		linked.names = append(linked.names, labelledName{f.at[1:], r.label})
	}
	if rank <= linked.rank {
		return nil
	}
	linked.rank, linked.label = rank, r.label
	return l.give(f, r.label)
}

// splitLinks makes one copy of a file for each further label that its names need.
func (l *treeLabeller) splitLinks() error {
	top, err := beneath.Open(l.Root)
	if err != nil {
		return err
	}
	defer top.Close()
	for _, linked := range l.linked {
		others := map[string][]string{}
		for _, name := range linked.names {
			if name.label != linked.label {
				others[name.label] = append(others[name.label], name.path)
			}
		}
		for label, paths := range others {
			if err := splitOff(top, paths); err != nil {
				return err
			}
			err := top.In(paths[0], func(dir beneath.Dir, name string) error {
				return l.give(file{name: dir.Path(name), at: "/" + paths[0]}, label)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// give takes "" for no label. A snapshot's file may have one from an earlier policy.
func (l *treeLabeller) give(f file, label string) error {
	if label == "" {
		return f.clearLabel()
	}
	if have, err := f.label(); err != nil || have == label {
		return err
	}
	answer, asked := l.answers.Load(label)
	if !asked {
		answer, _ = l.answers.LoadOrStore(label, l.known(label))
	}
	if answer == true {
		if err := f.setLabel(label); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EACCES) {
			return err
		}
	}
	l.leftOut.Store(true)
	return nil
}

// knownToKernel asks first, since an attempt would be logged as a denial.
func knownToKernel(label string) bool {
	f, err := os.OpenFile("/sys/fs/selinux/context", os.O_RDWR, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS)
	}
	defer f.Close()
	_, err = f.WriteString(label + "\x00")
	return err == nil
}

// InKernel reports whether the system that runs at root has SELinux, whether or not a policy is loaded yet.
func InKernel(root string) bool {
	_, err := os.Stat(filepath.Join(root, "sys/fs/selinux"))
	return err == nil
}
