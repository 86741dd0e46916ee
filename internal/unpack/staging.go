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
	// stagingName is in the tree's root for as long as the tree is unfinished.
	stagingName  = ".osupgrade-unpack"
	lostAndFound = "lost+found"
)

// staging is the contentStore of an extraction: a private directory in which each file is
// completed. A file created there inherits no group or ACL from its real parent, and nobody can
// run it before its layer is verified.
type staging struct {
	top, dir beneath.Dir
	// shards hold files by number. Creating a file locks its directory, so
	// there are several.
	shards     []beneath.Dir
	stagedDirs stagedDirs
	// useStagedDirs says that new files go into stagedDirs where they can, and not into
	// shards.
	useStagedDirs bool
	// defaults has the owner of a new file, and the mode bits that the umask lets through.
	defaults fileindex.Entry
	local    *localFiles
	flusher  flusher

	// clone is cleared when the filesystem turns out not to share extents.
	clone atomic.Bool
	// skipLocalContent says not to store content that a local tree has: it is cloned later.
	skipLocalContent bool
	// tolerateFull says that a full disk is not yet an error, since a later entry may still free space.
	// Contents are then discarded, and full is set. A single layer hardly ever replaces its own files, so
	// there a full disk fails at once. The exception is a system image, for which another system may already
	// have been removed.
	tolerateFull bool
	full         atomic.Bool

	count   atomic.Uint32
	written atomic.Int64
}

func newStaging(top beneath.Dir, j *job) (*staging, error) {
	s := &staging{
		top: top, local: j.local, flusher: flusher{dir: top, every: j.budget.flushEvery},
		skipLocalContent: j.options.Clone, tolerateFull: len(j.layers) > 1 || j.options.SystemRoot,
	}
	s.clone.Store(j.options.Clone)
	var err error
	if s.dir, err = s.makeEmpty(); err != nil {
		return nil, err
	}
	s.stagedDirs = stagedDirs{parent: s.dir, byPath: map[string]uint32{}}
	for i := range 2*j.budget.writers + j.budget.parallelLayers {
		if err := s.addShard(strconv.Itoa(i)); err != nil {
			return nil, errors.Join(err, s.close(false))
		}
	}
	return s, nil
}

// makeEmpty creates or empties the staging directory. It never removes one that a killed run left, since that
// is the only sign that the files beside it are ours.
func (s *staging) makeEmpty() (beneath.Dir, error) {
	if err := unix.Mkdirat(int(s.top), stagingName, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, beneath.Failure("mkdir", stagingName, err)
	}
	dir, err := s.top.Sub(stagingName)
	if err != nil {
		return -1, err
	}
	if err = dir.Clear(); err == nil {
		private := impliedDir(0).Entry
		private.Mode = 0o700
		err = finishDir(dir, &private)
	}
	if err != nil {
		dir.Close()
	}
	return dir, err
}

func (s *staging) addShard(name string) error {
	if err := unix.Mkdirat(int(s.dir), name, 0o777); err != nil {
		return beneath.Failure("mkdir", stagingName, err)
	}
	shard, err := s.dir.Sub(name)
	if err != nil {
		return err
	}
	s.shards = append(s.shards, shard)
	st, err := shard.Stat(".")
	s.defaults = fileindex.Entry{UID: st.Uid, GID: st.Gid, Mode: uint16(st.Mode & 0o777), Nanos: -1}
	return err
}

// close removes the staging directory. If the tree is unfinished it only empties the directory, which marks
// the tree as such.
func (s *staging) close(unfinished bool) error {
	err := s.flusher.wait()
	for _, dir := range append(s.shards, s.dir) {
		dir.Close()
	}
	s.shards = nil
	if !unfinished {
		return errors.Join(err, s.top.RemoveAll(stagingName))
	}
	dir, failed := s.makeEmpty()
	if failed == nil {
		dir.Close()
	}
	return errors.Join(err, failed)
}

func (s *staging) locate(n *inode) (parent beneath.Dir, name string) {
	if n.inStagedDir {
		return s.dir, nameInStagedDir(n.stored, n.Path)
	}
	return s.shards[int(n.stored)%len(s.shards)], strconv.FormatUint(uint64(n.stored), 10)
}

func (s *staging) drop(n *inode) error {
	parent, name := s.locate(n)
	n.stored, n.inStagedDir = 0, false
	return parent.RemoveAll(name)
}

// makeFile stores an empty regular file, and leaves it open.
func (s *staging) makeFile(n *inode) (beneath.File, error) {
	if s.useStagedDirs {
		if n.stored = s.stagedDirs.numberFor(n.Path); n.stored != 0 {
			n.inStagedDir = true
			// If an earlier entry has this name, fall back to a shard.
			if f, err := s.open(n); !errors.Is(err, unix.EEXIST) {
				return f, err
			}
		}
	}
	n.stored = s.count.Add(1)
	return s.open(n)
}

func (s *staging) open(n *inode) (beneath.File, error) {
	parent, name := s.locate(n)
	fd, err := unix.Openat(int(parent), name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(n.Mode&0o777))
	if err != nil {
		n.stored, n.inStagedDir = 0, false
	}
	return beneath.File(fd), writeFailure(n.Path, "create", err)
}

// moveToShard takes a file out of the staged directory of the path that its layer listed.
func (s *staging) moveToShard(n *inode, listed string) error {
	from := nameInStagedDir(n.stored, listed)
	n.stored, n.inStagedDir = s.count.Add(1), false
	parent, name := s.locate(n)
	return writeFailure(n.Path, "create", unix.Renameat(int(s.dir), from, int(parent), name))
}

// makeSpecial stores a link, a device or a pipe.
func (s *staging) makeSpecial(n *inode) error {
	n.stored = s.count.Add(1)
	parent, name := s.locate(n)
	var err error
	if n.Type == fileindex.Symlink {
		err = unix.Symlinkat(n.Link, int(parent), name)
	} else {
		kinds := map[fileindex.Type]uint32{fileindex.Char: unix.S_IFCHR, fileindex.Block: unix.S_IFBLK, fileindex.Fifo: unix.S_IFIFO}
		err = unix.Mknodat(int(parent), name, kinds[n.Type]|uint32(n.Mode&0o777), int(n.Size))
	}
	if err != nil {
		return writeFailure(n.Path, "create", err)
	}
	return s.finish(n)
}

// finish gives a stored inode its attributes.
func (s *staging) finish(n *inode) error {
	parent, name := s.locate(n)
	have := s.defaults
	have.Mode &= n.Mode
	return setAttributes(parent, name, &n.Entry, &have)
}

// move gives a stored inode its name, in place of whatever has it.
func (s *staging) move(n *inode, dir beneath.Dir, name string) error {
	parent, staged := s.locate(n)
	err := unix.Renameat(int(parent), staged, int(dir), name)
	if errors.Is(err, unix.EISDIR) {
		if err = dir.RemoveAll(name); err == nil {
			err = unix.Renameat(int(parent), staged, int(dir), name)
		}
	}
	return writeFailure(n.Path, "create", err)
}

// writeFailure names the step and the file that failed, if err is not nil.
func writeFailure(path, verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EPERM) && unix.Geteuid() != 0:
		return fmt.Errorf("%s %s: %w; an image's owners and devices need root", verb, quote(path), err)
	}
	return fmt.Errorf("%s %s: %w", verb, quote(path), err)
}
