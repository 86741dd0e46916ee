package merge

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// step replaces old with new at an absolute path.
type step struct {
	name     string
	old, new *entry
	// whole replaces a directory as one unit, and not file by file.
	whole bool
}

// keepsFile reports whether only the attributes change.
func (s step) keepsFile() bool {
	return s.old.isDir() && s.new.isDir() && !s.whole || s.old.isFile() && s.new.isFile() && s.old.source == s.new.source && !s.dropsPrivileges()
}

// dropsPrivileges reports whether a chown would clear the file's setuid bits or capabilities. If the
// power failed just after it, their loss would look like the node's own change.
func (s step) dropsPrivileges() bool {
	hasCapabilities := slices.ContainsFunc(s.old.xattrs, func(x fileindex.Xattr) bool { return x.Name == capabilities })
	return s.old.ownerPart() != s.new.ownerPart() && (s.old.mode&(unix.S_ISUID|unix.S_ISGID) != 0 || hasCapabilities)
}

func planSteps(name string, old, new *entry) []step {
	return planStepsUnless(name, old, new, func(string) bool { return false })
}

// planStepsUnless lists the steps that turn old into new. It descends into each
// directory, except those that are to be replaced whole.
func planStepsUnless(name string, old, new *entry, whole func(name string) bool) (steps []step) {
	if whole(name) {
		return []step{{name, old, new, true}}
	}
	if !same(old, new) {
		steps = []step{{name: name, old: old, new: new}}
	}
	if old != new && old.isDir() && new.isDir() {
		for _, child := range names(old, new) {
			steps = append(steps, planStepsUnless(path.Join(name, child), old.child(child), new.child(child), whole)...)
		}
	}
	return steps
}

// afterStep lets a test cut the work short.
var afterStep = func() {}

// apply carries out the steps below dir, and flushes. It first writes all new files to staging,
// on the same filesystem, and then puts each in place with one rename.
func apply(dir, staging string, steps []step) (err error) {
	if err := RemoveAll(staging); err != nil || len(steps) == 0 {
		return err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, RemoveAll(staging)) }()
	spare := func(i int) string { return filepath.Join(staging, strconv.Itoa(i)) }
	for i, s := range steps {
		if s.new != nil && !s.keepsFile() {
			if err := s.new.create(spare(i)); err != nil {
				return err
			}
		}
	}
	if err := record.SyncFS(dir); err != nil {
		return err
	}
	// On a running node a home's owner could put a link in the way.
	top, err := beneath.Open(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	for i, s := range steps {
		if err := top.In(s.name[1:], func(parent beneath.Dir, name string) error { return s.take(parent, name, spare(i)) }); err != nil {
			return err
		}
		afterStep()
	}
	return record.SyncFS(dir)
}

func (s step) take(parent beneath.Dir, name, spare string) error {
	var flags uint
	switch {
	case s.keepsFile():
		return s.setAttributes(parent, name)
	case s.new == nil:
		return beneath.Failure("remove", s.name, unix.Renameat(int(parent), name, unix.AT_FDCWD, spare))
	case s.old != nil:
		flags = unix.RENAME_EXCHANGE
	}
	return beneath.Failure("replace", s.name, unix.Renameat2(unix.AT_FDCWD, spare, int(parent), name, flags))
}

func (s step) setAttributes(parent beneath.Dir, name string) error {
	f, err := parent.File(name)
	if err != nil {
		return err
	}
	defer f.Close()
	fd := int(f)
	// A chown clears setuid bits and capabilities, so it comes first.
	if s.old.ownerPart() != s.new.ownerPart() {
		err = unix.Fchown(fd, int(s.new.uid), int(s.new.gid))
		afterStep()
	}
	for _, x := range s.old.xattrs {
		if err == nil && x.Name != label && !slices.ContainsFunc(s.new.xattrs, func(kept fileindex.Xattr) bool { return kept.Name == x.Name }) {
			if err = unix.Fremovexattr(fd, x.Name); errors.Is(err, unix.ENODATA) {
				err = nil
			}
		}
	}
	if err == nil {
		err = unix.Fchmod(fd, s.new.mode&^unix.S_IFMT)
	}
	for _, x := range s.new.xattrs {
		if err == nil {
			err = unix.Fsetxattr(fd, x.Name, []byte(x.Value), 0)
		}
	}
	return beneath.Failure("set the attributes of", s.name, err)
}
