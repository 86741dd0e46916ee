package spool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/scratch"
)

// files holds a Spool's blobs.
type files interface {
	// size is 0 for a blob that is not there.
	size(digest.Digest) int64
	open(d digest.Digest, create bool) (*os.File, error)
	remove(digest.Digest)
	removeAll()
}

// The digit is the version of the format.
const suffix = ".blob1"

// directory keeps blobs from one run to the next.
type directory string

func (dir directory) path(d digest.Digest) string {
	return filepath.Join(string(dir), d.Algorithm().String()+"-"+d.Encoded()+suffix)
}

func (dir directory) size(d digest.Digest) int64 {
	info, err := os.Lstat(dir.path(d))
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size()
}

func (dir directory) open(d digest.Digest, create bool) (*os.File, error) {
	flags := os.O_RDWR | unix.O_NOFOLLOW
	if create {
		flags |= os.O_CREATE
	}
	return os.OpenFile(dir.path(d), flags, 0o600)
}

func (dir directory) remove(d digest.Digest) { _ = os.Remove(dir.path(d)) }
func (dir directory) removeAll()             { dir.prune(nil) }

func (dir directory) prune(wanted []digest.Digest) {
	keep := map[string]bool{}
	for _, d := range wanted {
		keep[dir.path(d)] = true
	}
	entries, _ := os.ReadDir(string(dir))
	for _, e := range entries {
		path := filepath.Join(string(dir), e.Name())
		blob, _, _ := strings.Cut(strings.TrimSuffix(e.Name(), suffix), rangesMark)
		if strings.HasSuffix(path, suffix) && !keep[filepath.Join(string(dir), blob+suffix)] {
			_ = os.Remove(path)
		}
	}
}

// Have is how much of a blob the spool in dir holds.
func Have(dir string, d digest.Digest) int64 {
	if dir == "" {
		return 0
	}
	return directory(dir).size(d)
}

// IsEmpty reports whether the spool in dir is known to hold nothing.
func IsEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0
}

// unnamed keeps blobs in files with no name, which the kernel frees however the process ends.
type unnamed struct {
	mu    sync.Mutex
	blobs map[digest.Digest]*os.File
}

func (u *unnamed) size(d digest.Digest) int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	info, err := u.blobs[d].Stat() // a nil file only fails
	if err != nil {
		return 0
	}
	return info.Size()
}

func (u *unnamed) open(d digest.Digest, create bool) (*os.File, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.blobs[d] == nil && !create {
		return nil, fs.ErrNotExist
	}
	if u.blobs[d] == nil {
		f, err := scratch.File()
		if err != nil {
			return nil, err
		}
		u.blobs[d] = f
	}
	// The caller closes its own descriptor.
	fd, err := unix.FcntlInt(u.blobs[d].Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), u.blobs[d].Name()), nil
}

func (u *unnamed) remove(d digest.Digest) {
	u.mu.Lock()
	defer u.mu.Unlock()
	_ = u.blobs[d].Close()
	delete(u.blobs, d)
}

func (u *unnamed) removeAll() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, f := range u.blobs {
		_ = f.Close()
	}
	clear(u.blobs)
}
