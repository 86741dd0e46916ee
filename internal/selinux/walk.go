package selinux

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// Attribute holds a file's label.
const Attribute = "security.selinux"

// Place is a file or a directory, which the booted system sees at the path At.
type Place struct{ Path, At string }

// file is one that a walk has come to.
type file struct {
	// name opens it, for as long as it is being visited.
	name string
	at   string
	stat unix.Stat_t
}

func (f file) kind() uint32 { return f.stat.Mode & unix.S_IFMT }

// label gives "" if there is none.
func (f file) label() (string, error) {
	var buffer [2048]byte
	n, err := unix.Lgetxattr(f.name, Attribute, buffer[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ERANGE) {
		return "", nil
	} else if err != nil {
		return "", beneath.Failure("read the label of", f.at, err)
	}
	return strings.TrimSuffix(string(buffer[:n]), "\x00"), nil
}

func (f file) setLabel(label string) error {
	return beneath.Failure("label", f.at, unix.Lsetxattr(f.name, Attribute, append([]byte(label), 0), 0))
}

// walk visits a place, and what is below each directory that enter allows, on all cores.
// It follows no link. A place that does not exist has nothing to visit.
func walk(ctx context.Context, place Place, enter func(at string) bool, visit func(file) error) error {
	dir, name := place.Path, "."
	if place.At != "/" {
		dir, name = filepath.Split(place.Path)
	}
	parent, err := beneath.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	w := &walker{enter: enter, visit: visit}
	w.group, w.ctx = errgroup.WithContext(ctx)
	w.group.SetLimit(runtime.GOMAXPROCS(0))
	w.group.Go(func() error { return w.entry(parent, name, place.At) })
	return w.group.Wait()
}

type walker struct {
	ctx   context.Context
	group *errgroup.Group
	enter func(string) bool
	visit func(file) error
}

func (w *walker) entry(parent beneath.Dir, name, at string) error {
	st, err := parent.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	f := file{parent.Path(name), at, st}
	if err := w.visit(f); err != nil || f.kind() != unix.S_IFDIR || !w.enter(at) {
		return err
	}
	dir, err := parent.Sub(name)
	if err != nil {
		return err
	}
	list := func() error { return w.list(dir, at) }
	if w.group.TryGo(list) {
		return nil
	}
	return list()
}

func (w *walker) list(dir beneath.Dir, at string) error {
	defer dir.Close()
	names, err := dir.Names()
	for _, name := range names {
		if err == nil {
			err = w.ctx.Err()
		}
		if err == nil {
			err = w.entry(dir, name, path.Join(at, name))
		}
	}
	return err
}
