package unpack

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/beneath"
	"github.com/osupgrade/osupgrade/internal/fileindex"
)

// stageName is in the tree's root for as long as the tree is unfinished.
const stageName = ".osupgrade-unpack"

// stage is the sink of an extraction: a private directory in which each file
// is finished under a number. Made there, a file inherits no group or ACL from
// its real parent, and nobody can run it before its layer is verified.
type stage struct {
	top beneath.Dir
	// Creating a file locks its directory, so there are several.
	shelves []beneath.Dir
	// fresh has the owner of a new file, and the mode bits that the umask lets through.
	fresh fileindex.Entry
	local *library
	pacer pacer

	// clone is cleared when the filesystem turns out not to share extents.
	clone atomic.Bool
	// spare says that content which the library claims need not be stored.
	spare bool
	// patient says that a full disk is not yet an error, since an upper layer
	// may still free space. Contents are then passed over, and full is set.
	patient bool
	full    atomic.Bool

	count   atomic.Uint32
	written atomic.Int64
}

func newStage(top beneath.Dir, j *job) (*stage, error) {
	s := &stage{
		top: top, local: j.local, pacer: pacer{dir: top, every: j.budget.flushEvery},
		spare: j.options.Clone, patient: len(j.layers) > 1,
	}
	s.clone.Store(j.options.Clone)
	dir, err := s.makeEmpty()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for i := range 2*j.budget.writers + j.budget.lanes {
		if err := s.addShelf(dir, strconv.Itoa(i)); err != nil {
			return nil, errors.Join(err, s.close(false))
		}
	}
	return s, nil
}

// makeEmpty keeps the stage that a killed run left: it is the only sign that
// the files beside it are ours.
func (s *stage) makeEmpty() (beneath.Dir, error) {
	if err := unix.Mkdirat(int(s.top), stageName, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, beneath.Failure("mkdir", stageName, err)
	}
	dir, err := s.top.Sub(stageName)
	if err != nil {
		return -1, err
	}
	names, err := dir.Names()
	for _, name := range names {
		err = errors.Join(err, dir.RemoveAll(name))
	}
	private := impliedDir(0).Entry
	private.Mode = 0o700
	if err = errors.Join(err, finishDir(dir, &private)); err != nil {
		dir.Close()
	}
	return dir, err
}

func (s *stage) addShelf(dir beneath.Dir, name string) error {
	if err := unix.Mkdirat(int(dir), name, 0o777); err != nil {
		return beneath.Failure("mkdir", stageName, err)
	}
	shelf, err := dir.Sub(name)
	if err != nil {
		return err
	}
	s.shelves = append(s.shelves, shelf)
	st, err := shelf.Stat(".")
	s.fresh = fileindex.Entry{UID: st.Uid, GID: st.Gid, Mode: uint16(st.Mode & 0o777), Nanos: -1}
	return err
}

// close removes the stage, or only empties it if it has to stay as the sign
// of an unfinished tree.
func (s *stage) close(unfinished bool) error {
	err := s.pacer.wait()
	for _, shelf := range s.shelves {
		shelf.Close()
	}
	s.shelves = nil
	if !unfinished {
		return errors.Join(err, s.top.RemoveAll(stageName))
	}
	dir, failed := s.makeEmpty()
	if failed == nil {
		dir.Close()
	}
	return errors.Join(err, failed)
}

func (s *stage) locate(n *inode) (shelf beneath.Dir, name string) {
	return s.shelves[int(n.stored)%len(s.shelves)], strconv.FormatUint(uint64(n.stored), 10)
}

func (s *stage) drop(n *inode) error {
	shelf, name := s.locate(n)
	n.stored = 0
	return shelf.RemoveAll(name)
}

// makeSpecial stores a link, a device or a pipe.
func (s *stage) makeSpecial(n *inode) error {
	n.stored = s.count.Add(1)
	shelf, name := s.locate(n)
	var err error
	if n.Type == fileindex.Symlink {
		err = unix.Symlinkat(n.Link, int(shelf), name)
	} else {
		kinds := map[fileindex.Type]uint32{fileindex.Char: unix.S_IFCHR, fileindex.Block: unix.S_IFBLK, fileindex.Fifo: unix.S_IFIFO}
		err = unix.Mknodat(int(shelf), name, kinds[n.Type]|uint32(n.Mode&0o777), int(n.Size))
	}
	if err != nil {
		return writeFailure(n, "create", err)
	}
	return s.finish(n)
}

// finish gives a stored inode its attributes.
func (s *stage) finish(n *inode) error {
	shelf, name := s.locate(n)
	have := s.fresh
	have.Mode &= n.Mode
	return setAttributes(shelf, name, &n.Entry, &have)
}

// move gives a stored inode its name, in place of whatever has it.
func (s *stage) move(n *inode, dir beneath.Dir, name string) error {
	shelf, number := s.locate(n)
	err := unix.Renameat(int(shelf), number, int(dir), name)
	if errors.Is(err, unix.EISDIR) {
		if err = dir.RemoveAll(name); err == nil {
			err = unix.Renameat(int(shelf), number, int(dir), name)
		}
	}
	return writeFailure(n, "create", err)
}

func writeFailure(n *inode, verb string, err error) error {
	return entryFailure(&n.Entry, verb, err)
}

func entryFailure(e *fileindex.Entry, verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EPERM) && unix.Geteuid() != 0:
		return fmt.Errorf("%s %s: %w; an image's owners and devices need root", verb, quote(e.Path), err)
	}
	return fmt.Errorf("%s %s: %w", verb, quote(e.Path), err)
}
