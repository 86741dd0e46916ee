package unpack

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

const (
	// stageName is in the tree's root for as long as the tree is unfinished.
	stageName    = ".osupgrade-unpack"
	lostAndFound = "lost+found"
)

// stage is the sink of an extraction: a private directory in which each file
// is finished. Made there, a file inherits no group or ACL from its real
// parent, and nobody can run it before its layer is verified.
type stage struct {
	top, dir beneath.Dir
	// shelves hold files by number. Creating a file locks its directory, so
	// there are several.
	shelves []beneath.Dir
	crates  crates
	// crating says that new files go into crates where they can.
	crating bool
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
	var err error
	if s.dir, err = s.makeEmpty(); err != nil {
		return nil, err
	}
	s.crates = crates{stage: s.dir, byFolder: map[string]uint32{}}
	for i := range 2*j.budget.writers + j.budget.lanes {
		if err := s.addShelf(strconv.Itoa(i)); err != nil {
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
	if err == nil {
		private := impliedDir(0).Entry
		private.Mode = 0o700
		err = finishDir(dir, &private)
	}
	if err != nil {
		dir.Close()
	}
	return dir, err
}

func (s *stage) addShelf(name string) error {
	if err := unix.Mkdirat(int(s.dir), name, 0o777); err != nil {
		return beneath.Failure("mkdir", stageName, err)
	}
	shelf, err := s.dir.Sub(name)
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
	for _, dir := range append(s.shelves, s.dir) {
		dir.Close()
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
	if n.crated {
		return s.dir, nameInCrate(n.stored, n.Path)
	}
	return s.shelves[int(n.stored)%len(s.shelves)], strconv.FormatUint(uint64(n.stored), 10)
}

func (s *stage) drop(n *inode) error {
	shelf, name := s.locate(n)
	n.stored, n.crated = 0, false
	return shelf.RemoveAll(name)
}

// makeFile stores an empty regular file, and leaves it open.
func (s *stage) makeFile(n *inode) (beneath.File, error) {
	if s.crating {
		if n.stored = s.crates.numberFor(n.Path); n.stored != 0 {
			n.crated = true
			// Another entry may have the name.
			if f, err := s.open(n); !errors.Is(err, unix.EEXIST) {
				return f, err
			}
		}
	}
	n.stored = s.count.Add(1)
	return s.open(n)
}

func (s *stage) open(n *inode) (beneath.File, error) {
	shelf, name := s.locate(n)
	fd, err := unix.Openat(int(shelf), name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(n.Mode&0o777))
	if err != nil {
		n.stored, n.crated = 0, false
	}
	return beneath.File(fd), writeFailure(n, "create", err)
}

// uncrate moves a file to a shelf, since its name is not the one that it was listed under.
func (s *stage) uncrate(n *inode, listed string) error {
	from := nameInCrate(n.stored, listed)
	n.stored, n.crated = s.count.Add(1), false
	shelf, name := s.locate(n)
	return writeFailure(n, "create", unix.Renameat(int(s.dir), from, int(shelf), name))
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
