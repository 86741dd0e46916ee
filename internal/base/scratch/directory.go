package scratch

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"golang.org/x/sys/unix"
)

// Purpose is the word in a temporary directory's name that says what it is for.
type Purpose string

// sweep removes only directories with these purposes, because other names may belong to the user.
const (
	Preview Purpose = "preview"
	RPMDB   Purpose = "rpmdb"
	Policy  Purpose = "policy"
	Pod     Purpose = "pod"
)

// The name of such a directory. Older releases also used one for the downloads of diff, and may have left it
// behind.
var directoryName = regexp.MustCompile(`^osupgrade-(preview|rpmdb|policy|pod|diff)-\d+$`)

// Directory is a private temporary directory. It is locked while in use, so a later run can tell that its owner
// was killed, and remove it.
type Directory struct {
	Path string
	held *os.File
}

// NewDirectory makes one in parent, and removes those that killed runs left there.
func NewDirectory(parent string, purpose Purpose) (*Directory, error) {
	sweep(parent)
	for {
		path, err := os.MkdirTemp(parent, "osupgrade-"+string(purpose)+"-")
		if err != nil {
			return nil, err
		}
		// Another run may sweep the directory before we lock it. Then try again.
		if d, err := hold(path); !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
}

// hold locks a directory that this user owns, and checks that it has not been removed or replaced.
func hold(path string) (*Directory, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	// On a filesystem without locks the directory is still usable, but is never swept.
	d := &Directory{Path: path}
	if err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		d.held = f
		_, err = os.Lstat(path)
	} else if !errors.Is(err, unix.EWOULDBLOCK) {
		return d, f.Close()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return d, nil
}

// Remove deletes the directory and all in it.
func (d *Directory) Remove() error {
	defer d.held.Close() // a nil file only fails to close
	return os.RemoveAll(d.Path)
}

// sweep removes this user's directories that no process has locked. It ignores failures, which only waste space.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, e := range entries {
		if !directoryName.MatchString(e.Name()) {
			continue
		}
		if info, err := e.Info(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if d, err := hold(filepath.Join(parent, e.Name())); err == nil && d.held != nil {
			_ = d.Remove()
		}
	}
}
