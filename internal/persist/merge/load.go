package merge

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// load reads a directory's tree. Only dir itself may be a link.
func load(dir string) (*entry, error) {
	if dir == "" {
		return nil, &fs.PathError{Op: "open", Err: unix.ENOENT}
	}
	return loadTree(dir + "/.")
}

// loadHashed is load for trees that will be compared.
func loadHashed(dir string) (*entry, error) {
	root, err := load(dir)
	if err != nil {
		return nil, err
	}
	return root, root.each((*entry).hash)
}

func loadTree(name string) (*entry, error) {
	e, err := loadOne(name)
	if !e.isDir() {
		return e, err
	}
	list, err := namesIn(name, -1)
	if err != nil {
		return nil, err
	}
	for _, item := range list {
		child, err := loadTree(filepath.Join(name, item))
		switch {
		case errors.Is(err, fs.ErrNotExist), child.is(unix.S_IFSOCK):
			// Skip a file that has just been deleted, and a socket, which is useless without its process.
		case err != nil:
			return nil, err
		default:
			e.children[item] = child
		}
	}
	return e, nil
}

// loadGuided reads only the paths that one of the guides has, and hashes only files that have the size of a
// guide's. So its cost depends on the guides, and not on how much the node has stored.
func loadGuided(name string, guides ...*entry) (*entry, error) {
	e, err := loadOne(name)
	switch {
	case errors.Is(err, fs.ErrNotExist), e.is(unix.S_IFSOCK):
		return nil, nil
	case e.isFile() && slices.ContainsFunc(guides, func(g *entry) bool { return g.isFile() && g.size == e.size }):
		return e, e.hash()
	case !e.isDir():
		return e, err
	}
	for _, childName := range names(guides...) {
		below := make([]*entry, len(guides))
		for i, g := range guides {
			below[i] = g.child(childName)
		}
		child, err := loadGuided(filepath.Join(name, childName), below...)
		if err != nil {
			return nil, err
		}
		if child != nil {
			e.children[childName] = child
		}
	}
	if e.unreadChildren, err = hasMoreThan(name, len(e.children)); !e.unreadChildren {
		return e, err
	}
	return e, e.loadJournals(name)
}

// loadJournals adds to a directory the journals that SQLite keeps beside its files.
func (e *entry) loadJournals(dir string) error {
	for _, name := range names(e) {
		for _, suffix := range journalSuffixes {
			if !e.children[name].isFile() || e.children[name+suffix] != nil {
				continue
			}
			journal, err := loadOne(filepath.Join(dir, name+suffix))
			if journal.isFile() {
				e.children[name+suffix] = journal
			} else if !errors.Is(err, unix.ENAMETOOLONG) && unlessMissing(err) != nil {
				return err
			}
		}
	}
	return nil
}

func hasMoreThan(dir string, count int) (bool, error) {
	found, err := namesIn(dir, count+1)
	return len(found) > count, err
}

// namesIn lists at most that many names in a directory, or all of them if most is -1.
func namesIn(dir string, most int) ([]string, error) {
	f, err := openFile(dir + "/.")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	found, err := f.Readdirnames(most)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return found, err
}

// loadOne reads a file's attributes, but not its content or children.
func loadOne(name string) (e *entry, err error) {
	err = beneath.Reach(name, func(short string) (err error) {
		if e, err = statEntry(short); e.isFile() {
			e.source = name
		}
		return err
	})
	return e, err
}

func statEntry(name string) (*entry, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &st); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: filepath.Clean(name), Err: err}
	}
	e := &entry{
		mode: uint32(st.Mode), uid: st.Uid, gid: st.Gid, locks: uint32(st.Attributes) & allLocks,
		mtime: unix.Timespec{Sec: st.Mtime.Sec, Nsec: int64(st.Mtime.Nsec)},
	}
	var err error
	if e.xattrs, err = fileindex.XattrsOf(name); err != nil {
		return nil, err
	}
	switch e.mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.size = int64(st.Size)
	case unix.S_IFLNK:
		e.target, err = os.Readlink(name)
	case unix.S_IFDIR:
		e.children = map[string]*entry{}
	default:
		e.device = unix.Mkdev(st.Rdev_major, st.Rdev_minor)
	}
	return e, err
}

// hash sets the entry's sum, computed as in a file index.
func (e *entry) hash() error {
	if !e.isFile() {
		return nil
	}
	r, err := e.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a live /etc has short-lived files
	} else if err != nil {
		return err
	}
	defer r.Close()
	h := blake3.New()
	// The wrapper hides os.File's WriteTo, which would allocate a buffer far larger than most files in /etc.
	_, err = io.CopyBuffer(h, struct{ io.Reader }{r}, make([]byte, min(e.size+1, 64<<10)))
	h.Sum(e.sum[:0])
	return err
}
