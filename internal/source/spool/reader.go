package spool

import (
	"context"
	"io"
	"os"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

type reader struct {
	ctx    context.Context
	file   *os.File
	remove func()
	open   Opener
	source io.ReadCloser

	at, have, size int64
	keep, gentle   bool
	flushed        int64
}

func (r *reader) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	if r.at == r.size {
		return 0, io.EOF
	}
	if r.at < r.have {
		n, err := r.file.ReadAt(p[:min(int64(len(p)), r.have-r.at)], r.at)
		if r.at += int64(n); err != nil {
			r.have = r.at
		}
		if n > 0 {
			return n, nil
		}
	}
	if r.source == nil {
		source, err := r.open(r.ctx, r.at)
		if err != nil {
			return 0, err
		}
		r.source = source
	}
	n, err := r.source.Read(p)
	r.store(p[:n])
	return n, err
}

func (r *reader) store(p []byte) {
	at := r.at
	if r.at += int64(len(p)); !r.keep {
		return
	}
	if _, err := r.file.WriteAt(p, at); err != nil {
		logrus.Warnf("an interrupted download will start again, since it cannot be kept: %v", err)
		// The disk is full or failing. Free the space, which other programs need more.
		r.keep = false
		r.remove()
		_ = r.file.Truncate(0)
		return
	}
	if r.gentle && r.at-r.flushed >= flushEvery {
		// Wait until the previous range is on the disk, and start writing this one.
		_ = unix.SyncFileRange(int(r.file.Fd()), 0, r.at, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
		r.flushed = r.at
	}
}

func (r *reader) Close() error {
	_ = r.file.Close()
	if r.source != nil {
		return r.source.Close()
	}
	return nil
}
