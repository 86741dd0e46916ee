// Package spool keeps downloaded blobs on disk, so that an interrupted pull can resume.
//
// Each file holds the first bytes of one blob, or of some ranges of it, with no metadata. It is neither synced
// nor trusted. Its bytes are verified like any others, and a caller that finds them wrong calls Discard and
// downloads them again. A failure of the spool never fails a read.
package spool

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

const (
	// By default the kubelet evicts pods when less than 15% is free.
	reservePercent = 15
	flushEvery     = 4 << 20
)

// Spool keeps blobs. A nil one keeps nothing.
type Spool struct {
	files  files
	gentle bool

	mu      sync.Mutex
	room    int64
	granted map[digest.Digest]bool

	used atomic.Bool // whether a blob was read from here
}

// Open prepares dir, and deletes the blobs in it that are not wanted. It returns nil if dir is "" or cannot be
// created. With gentle, writes are flushed as they go, so that they do not delay other programs.
func Open(dir string, wanted []digest.Digest, gentle bool) *Spool {
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		logrus.Warnf("an interrupted download will start again, since it cannot be kept: %v", err)
		return nil
	}
	directory(dir).prune(wanted)
	return &Spool{files: directory(dir), gentle: gentle, room: Room(dir), granted: map[digest.Digest]bool{}}
}

// Temporary keeps blobs in the temporary directory until Discard, or until the process ends.
func Temporary() *Spool {
	return &Spool{files: &unnamed{blobs: map[digest.Digest]*os.File{}}, room: Room(scratch.Dir()), granted: map[digest.Digest]bool{}}
}

// Room is how much more the spool in dir may take, or 0 if that cannot be told. Its parent must exist.
func Room(dir string) int64 {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	if dir != "" && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES)) {
		err = unix.Statfs(filepath.Dir(dir), &fs)
	}
	if err != nil {
		return 0
	}
	return max((int64(fs.Bavail)-int64(fs.Blocks)*reservePercent/100)*fs.Bsize, 0)
}

// Discard deletes every blob, and reports whether any was read from.
func (s *Spool) Discard() (used bool) {
	if s == nil {
		return false
	}
	s.files.removeAll()
	return s.used.Swap(false)
}

// Remove deletes one blob.
func (s *Spool) Remove(d digest.Digest) {
	if s != nil {
		s.files.remove(d)
	}
}

// grant sets room aside for the rest of a blob, once.
func (s *Spool) grant(d digest.Digest, rest int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.granted[d] && rest <= s.room {
		s.granted[d], s.room = true, s.room-rest
	}
	return s.granted[d]
}

// Opener opens the source of a blob at an offset.
type Opener func(ctx context.Context, offset int64) (io.ReadCloser, error)

// Read gives a blob from offset on: first what the spool has, and then the
// source's bytes, which it keeps if there is room for them all.
func (s *Spool) Read(ctx context.Context, d digest.Digest, offset, size int64, source Opener) (io.ReadCloser, error) {
	if s == nil {
		return source(ctx, offset)
	}
	have := min(s.files.size(d), size)
	if offset > have {
		return source(ctx, offset)
	}
	keep := s.grant(d, size-have)
	f, err := s.files.open(d, keep)
	if err != nil {
		return source(ctx, offset)
	}
	if have > offset {
		s.used.Store(true)
	}
	remove := func() { s.Remove(d) }
	return &reader{ctx: ctx, file: f, remove: remove, open: source, at: offset, have: have, size: size, keep: keep, gentle: s.gentle, flushed: have}, nil
}

// Spans gives parts of a blob, or nil unless the spool has them all.
func (s *Spool) Spans(d digest.Digest, spans []unpack.Span) io.ReadCloser {
	if len(spans) == 0 {
		return nil
	}
	if last := spans[len(spans)-1]; s == nil || last.Offset+last.Length > s.files.size(d) {
		return nil
	}
	f, err := s.files.open(d, false)
	if err != nil {
		return nil
	}
	s.used.Store(true)
	return oci.ReadCloser{Reader: oci.Sections(f, spans), Closer: f}
}
