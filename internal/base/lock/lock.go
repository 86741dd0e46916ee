// Package lock coordinates the runs of osupgrade on one node.
//
// A lock belongs to an open file, so it works across mount namespaces and is released when its holder dies. The
// length of the locked range is the holder's process id. That identifies the holder even when the file is a disk,
// where the id cannot be written.
//
// A file has two lock ranges. The first is exclusive among writers. Readers share the second, and a writer takes
// it only during steps that readers must not see.
package lock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Patience is how long a run waits for a lock before it fails with "try later".
const Patience = 30 * time.Second

const (
	// Both ranges are far from the bytes that QEMU locks in an image file.
	writersRange = 1 << 40
	readersRange = 1 << 41
	// Waits shorter than this are not logged.
	quietWait = 300 * time.Millisecond
	// A forked child shares our open files until it execs. Until then it holds a lock that we have released, and also
	// the mounts that the lock guards, so wait this long for it.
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

// Writer locks an existing file against other writers, and waits up to the timeout for them.
func Writer(ctx context.Context, path string, timeout time.Duration) (*Lock, error) {
	return acquire(ctx, path, os.O_RDWR, span(unix.F_WRLCK, writersRange), timeout)
}

// Reader locks an existing file for a run that only reads. It has to wait
// only while a writer excludes readers.
func Reader(ctx context.Context, path string, timeout time.Duration) (*Lock, error) {
	return acquire(ctx, path, os.O_RDONLY, span(unix.F_RDLCK, readersRange), timeout)
}

// Await is like Writer, but creates the file if it is missing.
func Await(ctx context.Context, path string, timeout time.Duration) (*Lock, error) {
	if err := Create(path); err != nil {
		return nil, err
	}
	return Writer(ctx, path, timeout)
}

// ExcludeReaders waits until all readers have left, and keeps new ones out until AdmitReaders.
func (l *Lock) ExcludeReaders(ctx context.Context) error {
	return l.take(ctx, span(unix.F_WRLCK, readersRange), Patience)
}

// AdmitReaders undoes ExcludeReaders.
func (l *Lock) AdmitReaders() error { return l.set(span(unix.F_UNLCK, readersRange)) }

// HasWriter tells a reader whether a writer holds the file too.
func (l *Lock) HasWriter() (bool, error) {
	held, err := l.conflict(span(unix.F_RDLCK, writersRange))
	return held.Type != unix.F_UNLCK, err
}

// HasReader reports whether a reader holds the file, which may be a directory. It needs only read permission.
func HasReader(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	held, err := (&Lock{file}).conflict(span(unix.F_WRLCK, readersRange))
	return err == nil && held.Type != unix.F_UNLCK
}

func span(kind int16, start int64) unix.Flock_t {
	return unix.Flock_t{Type: kind, Start: start, Len: int64(os.Getpid())}
}

func acquire(ctx context.Context, path string, flag int, want unix.Flock_t, timeout time.Duration) (*Lock, error) {
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	l := &Lock{file}
	if err := l.take(ctx, want, timeout); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return l, nil
}

func (l *Lock) set(want unix.Flock_t) error {
	return os.NewSyscallError("lock", unix.FcntlFlock(l.file.Fd(), unix.F_OFD_SETLK, &want))
}

// conflict returns a lock that would block ours. Its type is F_UNLCK if there is none.
func (l *Lock) conflict(want unix.Flock_t) (unix.Flock_t, error) {
	err := unix.FcntlFlock(l.file.Fd(), unix.F_OFD_GETLK, &want)
	return want, os.NewSyscallError("lock", err)
}

func (l *Lock) take(ctx context.Context, want unix.Flock_t, timeout time.Duration) error {
	var announced int64
	for start := time.Now(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if err := l.set(want); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return err
		}
		held, err := l.conflict(want)
		if err != nil {
			return err
		}
		switch pid, waited := held.Len, time.Since(start); {
		case held.Type == unix.F_UNLCK, pid == want.Len && waited < childTimeout:
		case waited >= timeout:
			return fault.Later.Errorf(reason.Busy, "%s is still at work on this node: try again when it has finished", l.describeHolder(pid))
		case waited >= quietWait && pid != announced:
			announced = pid
			logrus.Infof("waiting for %s to finish", l.describeHolder(pid))
		}
	}
	return context.Cause(ctx)
}

// describeHolder names a process only if that process has the file open. The id may come from another PID
// namespace, and belong to an unrelated process in ours.
func (l *Lock) describeHolder(pid int64) string {
	ours, _ := l.file.Stat()
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	holds := slices.ContainsFunc(open, func(path string) bool {
		theirs, err := os.Stat(path)
		return err == nil && os.SameFile(ours, theirs)
	})
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if !holds || err != nil {
		return "another run of osupgrade"
	}
	command := strings.TrimSpace(strings.ReplaceAll(string(args), "\x00", " "))
	return fmt.Sprintf("process %d (%s)", pid, text.Clip(text.Line(command), 200))
}

// IsBusy reports whether err says that another run held a lock for too long.
func IsBusy(err error) bool {
	return fault.Has(err, reason.Busy)
}
