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

// Only directories with these purposes are ever swept, since others may be the user's.
const (
	Preview Purpose = "preview"
	RPMDB   Purpose = "rpmdb"
	Policy  Purpose = "policy"
	Pod     Purpose = "pod"
)

// Earlier releases left the downloads of a killed diff in such a directory too.
var directoryName = regexp.MustCompile(`^osupgrade-(preview|rpmdb|policy|pod|diff)-\d+$`)

// Directory is a private directory, for files that must have names. It is locked while it
// is in use, so a later run can tell that its process was killed, and remove it.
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
		// Another run's sweep may get there first.
		if d, err := hold(path); !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
}

// hold locks a directory of this user's, and makes sure that it still has its name.
func hold(path string) (*Directory, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	// Where the filesystem has no locks, the directory serves all the same, and is never swept.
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

// sweep removes this user's directories that no process holds. What it cannot remove costs only space.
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
