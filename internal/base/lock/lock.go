// Package lock keeps two runs off one node.
//
// The lock belongs to an open file, so it holds across mount namespaces and
// dies with its holder. The length of the locked range is the holder's process
// id: that names the holder even when the file is a disk with no room for a note.
package lock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

const (
	// Far from the bytes that QEMU locks in an image file.
	rangeStart = 1 << 40
	// Readers are brief, so a writer waits for them.
	readerTimeout = 30 * time.Second
	// A forked child shares our open files until its exec, and so keeps a lock
	// that we released. It also keeps the mounts that the lock guards, so wait.
	childTimeout = 2 * time.Second
)

// Lock is held until it is released or the process ends.
type Lock struct{ file *os.File }

// Release gives the lock up.
func (l *Lock) Release() error { return l.file.Close() }

// Create makes a file to lock, if it is missing. Only its owner can lock it.
func Create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// Exclusive locks an existing file for a run that changes the node.
func Exclusive(ctx context.Context, path string) (*Lock, error) {
	return acquire(ctx, path, os.O_RDWR, unix.F_WRLCK)
}

// Shared locks an existing file for a run that only looks.
func Shared(ctx context.Context, path string) (*Lock, error) {
	return acquire(ctx, path, os.O_RDONLY, unix.F_RDLCK)
}

func acquire(ctx context.Context, path string, flag int, kind int16) (*Lock, error) {
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	if err := wait(ctx, file, kind); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Lock{file}, nil
}

func wait(ctx context.Context, file *os.File, kind int16) error {
	for start := time.Now(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		span := unix.Flock_t{Type: kind, Start: rangeStart, Len: int64(os.Getpid())}
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &span)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return os.NewSyscallError("lock", err)
		}
		if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &span); err != nil {
			return os.NewSyscallError("lock", err)
		}
		if span.Type != unix.F_UNLCK && time.Since(start) >= timeoutFor(span) {
			return fault.Later.Errorf("busy", "another run holds the node: %s; wait for it, or stop it", describeHolder(span.Len))
		}
	}
	return context.Cause(ctx)
}

func timeoutFor(held unix.Flock_t) time.Duration {
	switch {
	case held.Type == unix.F_RDLCK:
		return readerTimeout
	case held.Len == int64(os.Getpid()):
		return childTimeout
	}
	return 0
}

func describeHolder(pid int64) string {
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil || len(args) == 0 {
		return fmt.Sprintf("process %d", pid)
	}
	command := strings.TrimSpace(strings.ReplaceAll(string(args), "\x00", " "))
	return fmt.Sprintf("process %d (%s)", pid, text.Clip(text.Line(command), 200))
}

// RetryWhileBusy repeats try for as long as another run holds a lock, up to the timeout.
func RetryWhileBusy(ctx context.Context, timeout time.Duration, try func() error) error {
	for start := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		err := try()
		if _, reason := fault.Of(err); reason != "busy" || time.Since(start) >= timeout || ctx.Err() != nil {
			return err
		}
	}
}

// Await is Exclusive for a file that may be missing, and waits up to the timeout.
func Await(ctx context.Context, path string, timeout time.Duration) (held *Lock, err error) {
	if err := Create(path); err != nil {
		return nil, err
	}
	err = RetryWhileBusy(ctx, timeout, func() (err error) { held, err = Exclusive(ctx, path); return err })
	return held, err
}
