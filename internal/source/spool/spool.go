// Package spool keeps downloaded blobs on disk, so that a pull that was
// interrupted goes on where it stopped.
//
// A file is the start of one blob, or of some ranges of it, and nothing more.
// It is neither synced nor trusted: its bytes are verified like any others, and
// whoever finds them wrong calls Discard and downloads. No failure of the spool
// fails a read.
package spool

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

const (
	// The digit is the version of the format.
	suffix = ".blob1"
	// By default the kubelet evicts pods when less than 15% is free.
	reservePercent = 15
	flushEvery     = 4 << 20
)

// Spool is a directory of blobs. A nil one keeps nothing.
type Spool struct {
	dir    string
	gentle bool

	mu      sync.Mutex
	room    int64
	granted map[digest.Digest]bool

	used atomic.Bool // whether a blob was read from here
}

// Open prepares dir, and deletes the blobs in it that are not wanted. It
// returns nil if dir is "" or of no use. Gentle writes leave little unflushed.
func Open(dir string, wanted []digest.Digest, gentle bool) *Spool {
	if dir == "" {
		return nil
	}
	s := &Spool{dir: dir, gentle: gentle, granted: map[digest.Digest]bool{}}
	var fs unix.Statfs_t
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		s.prune(wanted)
		err = unix.Statfs(dir, &fs)
	}
	if err != nil {
		logrus.Warnf("an interrupted download will start again, since it cannot be kept: %v", err)
		return nil
	}
	s.room = (int64(fs.Bavail) - int64(fs.Blocks)*reservePercent/100) * fs.Bsize
	return s
}

func blobPath(dir string, d digest.Digest) string {
	return filepath.Join(dir, d.Algorithm().String()+"-"+d.Encoded()+suffix)
}

func (s *Spool) prune(wanted []digest.Digest) {
	keep := map[string]bool{}
	for _, d := range wanted {
		keep[blobPath(s.dir, d)] = true
	}
	entries, _ := os.ReadDir(s.dir)
	for _, e := range entries {
		path := filepath.Join(s.dir, e.Name())
		blob, _, _ := strings.Cut(strings.TrimSuffix(e.Name(), suffix), rangesMark)
		if strings.HasSuffix(path, suffix) && !keep[filepath.Join(s.dir, blob+suffix)] {
			_ = os.Remove(path)
		}
	}
}

// Have is how much of a blob the spool in dir holds.
func Have(dir string, d digest.Digest) int64 {
	if dir == "" {
		return 0
	}
	info, err := os.Lstat(blobPath(dir, d))
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size()
}

// Discard deletes every blob, and reports whether any was read from.
func (s *Spool) Discard() (used bool) {
	if s == nil {
		return false
	}
	s.prune(nil)
	return s.used.Swap(false)
}

// Remove deletes one blob.
func (s *Spool) Remove(d digest.Digest) {
	if s != nil {
		_ = os.Remove(blobPath(s.dir, d))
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
	have := min(Have(s.dir, d), size)
	if offset > have {
		return source(ctx, offset)
	}
	keep, flags := s.grant(d, size-have), os.O_RDWR|unix.O_NOFOLLOW
	if keep {
		flags |= os.O_CREATE
	}
	f, err := os.OpenFile(blobPath(s.dir, d), flags, 0o600)
	if err != nil {
		return source(ctx, offset)
	}
	if have > offset {
		s.used.Store(true)
	}
	return &reader{ctx: ctx, file: f, open: source, at: offset, have: have, size: size, keep: keep, gentle: s.gentle, flushed: have}, nil
}

// Spans gives parts of a blob, or nil unless the spool has them all.
func (s *Spool) Spans(d digest.Digest, spans []unpack.Span) io.ReadCloser {
	if len(spans) == 0 {
		return nil
	}
	if last := spans[len(spans)-1]; s == nil || last.Offset+last.Length > Have(s.dir, d) {
		return nil
	}
	f, err := os.Open(blobPath(s.dir, d))
	if err != nil {
		return nil
	}
	s.used.Store(true)
	return oci.ReadCloser{Reader: oci.Sections(f, spans), Closer: f}
}
