package selinux

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Tree is a whole system.
type Tree struct {
	Root string
	// As gives some paths the label of another.
	As map[string]string
	// Secondary lists directories whose files are hard links to those that count.
	Secondary []string
}

// LabelTree gives every file its label, and writes only those that differ. A running
// policy forbids labels that it does not know: with complete false, some are left out.
func (p *Policy) LabelTree(ctx context.Context, t Tree) (complete bool, err error) {
	return p.labelTree(ctx, t, knownToKernel)
}

func (p *Policy) labelTree(ctx context.Context, t Tree, known func(label string) bool) (bool, error) {
	l := &treeLabeller{Tree: t, policy: p, known: known, linked: map[uint64]int{}}
	err := walk(ctx, Place{t.Root, "/"}, func(string) bool { return true }, l.visit)
	return !l.leftOut.Load(), err
}

type treeLabeller struct {
	Tree
	policy  *Policy
	known   func(string) bool
	answers sync.Map // of known, by label
	leftOut atomic.Bool

	mu sync.Mutex
	// linked has, by inode, the best rank so far among the names of a file that has several.
	linked map[uint64]int
}

func (l *treeLabeller) visit(f file) error {
	r := l.policy.lookup(cmp.Or(l.As[f.at], f.at), f.kind())
	if r.label == "" {
		return nil
	}
	if f.stat.Nlink > 1 && f.kind() != unix.S_IFDIR {
		rank := r.rank
		if !slices.ContainsFunc(l.Secondary, func(dir string) bool { return within(f.at, dir) }) {
			rank += len(l.policy.rules)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if rank <= l.linked[f.stat.Ino] {
			return nil
		}
		l.linked[f.stat.Ino] = rank
	}
	if have, err := f.label(); err != nil || have == r.label {
		return err
	}
	answer, asked := l.answers.Load(r.label)
	if !asked {
		answer, _ = l.answers.LoadOrStore(r.label, l.known(r.label))
	}
	if answer == true {
		if err := f.setLabel(r.label); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EACCES) {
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

// InKernel reports whether this boot has SELinux, whether or not a policy is loaded yet.
func InKernel() bool {
	_, err := os.Stat("/sys/fs/selinux")
	return err == nil
}
